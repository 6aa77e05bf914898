"""`thconv compute` beside Kaldi on a recurrent network with online i-vectors, as whole processes.

    python benchmarks/recurrent.py [--minutes=1] [--repeats=3] MODEL...

MODEL is a raw network. Utterances are 2 to 10 s of random features. The programs take turns, and each figure
is the best of its runs. Needs Kaldi's programs on PATH, and a C++ compiler.
"""

from processes import Job, benches

RECIPE = "--frames-per-chunk=140 --extra-left-context=50 --extra-left-context-initial=0"
RECIPE += " --extra-right-context-final=0"


def main() -> None:
    for bench, repeats in benches(__doc__, minutes=1, longest=10):
        kaldi, ours = (Job(program, RECIPE, online=True) for program in ("nnet3-compute", "thconv"))
        looped = Job("looped", "--frames-per-chunk=50", online=True)
        our_looped = looped._replace(program="thconv").plus("--looped")
        pairs = {
            "nnet3-compute, the recipe's options": (kaldi, ours),
            "nnet3-compute-batch, likewise": (kaldi._replace(program="nnet3-compute-batch"), ours),
            "nnet3-compute, one utterance of 6 s": (kaldi._replace(feats="one"), ours._replace(feats="one")),
            "Looped, chunks of 50": (looped, our_looped),
        }
        bench.compare(pairs, repeats)
        bench.print_checks(ours, kaldi)
        bench.print_checks(our_looped, looped)


if __name__ == "__main__":
    main()
