"""The commands on audio beside Kaldi's programs, as whole processes on one thread, in CPU seconds.

    python benchmarks/audio.py [--minutes=20] [--repeats=3] [--hour] [MODEL]

The audio is synthetic, in utterances of 2 to 12 s, and Kaldi's programs must be on PATH. Without MODEL only
features are timed. MODEL takes 40 MFCCs and i-vectors, for which Kaldi fits an extractor of 512 Gaussians.
Networks run once, and all else `repeats` times, of which the best counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from harness import hardware, print_table, with_threads
from processes import kaldi_folder, utterance_lengths

import thconv_cli as thconv
from thconv_cli.features.frames import Frames, compute_pieces
from thconv_cli.features.spectral import MfccOptions
from thconv_cli.formats.tokens import save_array

RATE, SHIFT, GAUSSIANS = 16000, 160, 512
THCONV = f"{sys.executable} -m thconv_cli"
MFCC = "--config=conf/mfcc.conf"
FEATURES = {
    "`compute-mfcc-feats`": f"compute-mfcc-feats {MFCC}",
    "`compute-fbank-feats`": "compute-fbank-feats --num-mel-bins=80",
    "`compute-mfcc-feats --dither=0`": f"compute-mfcc-feats {MFCC} --dither=0",
    "`compute-fbank-feats --dither=0`": "compute-fbank-feats --num-mel-bins=80 --dither=0",
    "`compute-mfcc-feats`, to 8 kHz": "compute-mfcc-feats --sample-frequency=8000 --allow-downsample",
}
IVECTORS = "--config=conf/ivector_extractor.conf ark:spk2utt"
NNET = "--use-gpu=no --frame-subsampling-factor=3 --online-ivectors=ark:iv.ark --online-ivector-period=10"
CONFIGS = {
    "online.conf": "--mfcc-config=conf/mfcc.conf --ivector-extraction-config=conf/ivector_extractor.conf",
    "mfcc.conf": "--use-energy=false --num-mel-bins=40 --num-ceps=40 --high-freq=-400",
    "splice.conf": "--left-context=3 --right-context=3",
    "online_cmvn.conf": "",
    "ivector_extractor.conf": """--splice-config=conf/splice.conf --cmvn-config=conf/online_cmvn.conf
        --lda-matrix=final.mat --global-cmvn-stats=global_cmvn.stats --diag-ubm=final.dubm
        --ivector-extractor=final.ie --max-count=100""",
}

# A child's peak memory starts from its parent's, so the parent of a measured program must be small.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(command: str) -> Cost:
    environment = with_threads(1) | {"PATH": f"{kaldi_folder()}:{os.environ['PATH']}"}
    launcher = [sys.executable, "-S", "-c", LAUNCHER, "sh", "-c", command]
    done = subprocess.run(launcher, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(*map(float, done.stdout.split()[-2:]))


def babble(random: np.random.Generator, num_frames: int) -> np.ndarray:
    """Noise whose spectrum takes a new shape every 80 ms, as phones do."""
    size = 8 * SHIFT
    noise = np.fft.rfft(random.standard_normal((num_frames // 8, size)))
    shapes = random.standard_normal((len(noise), 12)) @ np.cos(
        np.outer(range(12), np.linspace(0, np.pi, noise.shape[1]))
    )
    return np.fft.irfft(noise * np.exp(0.3 * shapes)).ravel().clip(-60, 60) / 64


def make_audio(minutes: float) -> None:
    """In the working directory, with the configs."""
    random, lengths = np.random.default_rng(0), utterance_lengths(minutes)
    keys = [f"utt{number:05}" for number in range(len(lengths))]
    for key, num_frames in zip(keys, lengths, strict=True):
        soundfile.write(f"{key}.wav", babble(random, num_frames), RATE)
    Path("wav.scp").write_text("".join(f"{key} {key}.wav\n" for key in keys))
    Path("spk2utt").write_text("".join(f"{key} {key}\n" for key in keys))
    Path("conf").mkdir()
    for name, options in CONFIGS.items():
        Path("conf", name).write_text("\n".join(options.split()) + "\n")


def make_folder(model: str) -> None:
    """The working directory becomes a folder in the online layout."""
    random = np.random.default_rng(0)
    Path("final.mdl").symlink_to(model)
    Path("frame_subsampling_factor").write_text("3\n")
    save_array(np.linalg.qr(random.standard_normal((280, 40)))[0].T / 10, "final.mat")
    run(f"""set -e
        compute-mfcc-feats {MFCC} scp:wav.scp ark:feats.ark
        compute-cmvn-stats ark:feats.ark global_cmvn.stats
        apply-cmvn-online global_cmvn.stats ark:feats.ark ark:- |
          splice-feats --config=conf/splice.conf ark:- ark:- |
          transform-feats final.mat ark:- ark:projected.ark
        gmm-global-init-from-feats --num-gauss={GAUSSIANS} --num-gauss-init={GAUSSIANS} --num-iters=2 \
          --min-gaussian-occupancy=0 --remove-low-count-gaussians=false ark:projected.ark final.dubm
        ivector-extractor-init --ivector-dim={thconv.read_network(model).ivector_dim} --use-weights=false \
          'gmm-global-to-fgmm final.dubm - |' final.ie""")


def best(repeats: int, *commands: str) -> list[Cost]:
    return [min(costs) for costs in zip(*([*map(run, commands)] for _ in range(repeats)), strict=True)]


def feature_costs(repeats: int) -> dict[str, list[Cost]]:
    commands = {name: f"{command} scp:wav.scp ark:/dev/null" for name, command in FEATURES.items()}
    return {name: best(repeats, command, f"{THCONV} {command}") for name, command in commands.items()}


def folder_costs(repeats: int, mfcc: Cost) -> dict[str, list[Cost]]:
    ivectors = best(
        repeats,
        f"ivector-extract-online2 {IVECTORS} ark:feats.ark ark:iv.ark",
        f"{THCONV} extract-ivectors {IVECTORS} ark:feats.ark ark:ours.ark",
    )
    rows = {"`extract-ivectors`": ivectors}
    three = [mfcc, ivectors[0], run(f"nnet3-compute {NNET} final.mdl ark:feats.ark ark:/dev/null")]
    kaldi = Cost(sum(cost.seconds for cost in three), max(cost.megabytes for cost in three))
    for options in ("", " --precision=fixed16", " --looped=false"):
        ours = run(f"{THCONV} compute-audio{options} . scp:wav.scp ark:/dev/null")
        rows[f"`compute-audio{options}`, against Kaldi's three programs"] = [kaldi, ours]
    return rows


def microseconds_a_frame(rate: int, lines: int) -> float:
    """For MFCCs within a process, of live callers who each send 240 ms of PCM at a time."""
    options = MfccOptions(use_energy=False, num_mel_bins=40, num_ceps=40, allow_downsample=True)
    streams = [Frames(options, rate) for _ in range(lines)]
    pcm = (babble(np.random.default_rng(0), 24 * rate // RATE) * 32767).astype("<i2").tobytes()
    start, num_frames = time.process_time(), 0
    for _ in range(4800 // lines):
        pieces = [stream.prepare(pcm) for stream in streams]
        for stream, piece, rows in zip(streams, pieces, compute_pieces(pieces), strict=True):
            num_frames += len(stream.commit(piece, rows))
    return (time.process_time() - start) / num_frames * 1e6


def print_live(repeats: int) -> None:
    def cell(rate: int, lines: int) -> str:
        return f"{min(microseconds_a_frame(rate, lines) for _ in range(repeats)):.2f}"

    rows = [(f"{rate} Hz", cell(rate, 1), cell(rate, 24)) for rate in (RATE, 3 * RATE)]
    print_table(("Live MFCCs from", "µs a frame, 1 caller", "24 callers"), rows)


def print_costs(rows: dict[str, list[Cost]]) -> None:
    print_table(
        ("Command", "Kaldi CPU s", "thconv CPU s", "Times as fast", "Kaldi MB", "thconv MB"),
        [
            (
                name,
                f"{a.seconds:.2f}",
                f"{b.seconds:.2f}",
                f"{a.seconds / b.seconds:.2f}",
                f"{a.megabytes:.0f}",
                f"{b.megabytes:.0f}",
            )
            for name, (a, b) in rows.items()
        ],
    )


def other_figures(hour: bool) -> None:
    lines = Path("wav.scp").read_text().splitlines(keepends=True)
    Path("tenth.scp").write_text("".join(lines[: 1 + len(lines) // 10]))
    tenth = run(f"{THCONV} compute-audio . scp:tenth.scp ark:/dev/null")
    pairs = zip(thconv.read_table("ark:ours.ark"), thconv.read_table("ark:iv.ark"), strict=True)
    difference = max(abs(ours - theirs).max() / abs(theirs).max() for (_, ours), (_, theirs) in pairs)
    rows = [
        ("Greatest relative difference from Kaldi's i-vectors", f"{difference:.1e}"),
        ("`compute-audio` on a tenth of the table", f"{tenth.megabytes:.0f} MB"),
    ]
    if hour:
        soundfile.write("hour.wav", np.tile(babble(np.random.default_rng(1), 6000), 60), RATE)
        cost = run(f"{THCONV} compute-audio . hour.wav ark:/dev/null")
        output = 120_000 * thconv.read_network("final.mdl").output_dim * 4e-6
        figure = f"{cost.seconds:.0f} s; {cost.megabytes:.0f} MB, of which the output is {output:.0f}"
        rows.append(("Likewise on one recording of an hour", figure))
    print_table(("Figure", "thconv"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", metavar="MODEL", nargs="?", type=os.path.abspath)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--hour", action="store_true", help="with MODEL, also run one recording of an hour")
    args = parser.parse_args()
    print(f"{Path(args.model or 'Features').stem}: {args.minutes:g} minutes of audio. {hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_audio(args.minutes)
        costs = feature_costs(args.repeats)
        if args.model:
            make_folder(args.model)
            costs |= folder_costs(args.repeats, costs["`compute-mfcc-feats`"][0])
        print_costs(costs)
        print_live(args.repeats)
        if args.model:
            other_figures(args.hour)


if __name__ == "__main__":
    main()
