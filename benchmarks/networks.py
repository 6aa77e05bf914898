"""`thconv compute` beside real nnet3-compute on a feed-forward network, as whole processes.

    python benchmarks/networks.py [--minutes=2] [--repeats=3] MODEL...

Utterances are 2 to 12 s of random features, and the output is discarded. The programs take turns, and each
figure is the best of its runs. Needs Kaldi's programs on PATH.
"""

from processes import Job, benches

CHUNK_SIZES = 150, 300, 600, 1200  # where Kaldi's best is looked for


def main() -> None:
    for bench, repeats in benches(__doc__, minutes=2):
        kaldi, ours = Job("nnet3-compute"), Job("thconv")
        tried = bench.best((kaldi.plus(f"--frames-per-chunk={size}") for size in CHUNK_SIZES), 1)
        best = min(tried, key=tried.__getitem__)
        online = tuple(job._replace(options="--frames-per-chunk=150", online=True) for job in (kaldi, ours))
        pairs = {
            f"Kaldi's best chunk size ({best.options.partition('=')[2]})": (best, ours),
            "Default options": (kaldi, ours),
            "Two threads each": (best._replace(threads=2), ours._replace(threads=2)),
            "Online i-vectors, chunks of 150": (online[0], online[1]),
            "One utterance of 0.3 s": (kaldi._replace(feats="short"), ours._replace(feats="short")),
        }
        bench.compare(pairs, repeats)
        bench.print_checks(ours, kaldi)


if __name__ == "__main__":
    main()
