#!/usr/bin/env python3
"""plot.py AUDIO RSPECIFIER PICTURE [LABELS]: draws a recording above a network's output for it."""

import sys
from pathlib import Path

import soundfile
from matplotlib.figure import Figure

import thconv_cli as thconv


def main(audio: str, rspecifier: str, picture: str, labels: str = "") -> None:
    samples, rate = soundfile.read(audio, always_2d=True)
    _, rows = next(thconv.read_table(rspecifier))
    figure = Figure((9, 5), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    above.specgram(samples[:, 0], Fs=rate, cmap="Greys", vmin=-100)
    above.set(ylabel="Hz", ylim=(0, 4000))
    above.set_title(Path(audio).name, parse_math=False)
    extent = (0, len(samples) / rate, -0.5, rows.shape[1] - 0.5)
    image = below.imshow(rows.T, aspect="auto", origin="lower", extent=extent, interpolation="nearest")
    below.set(xlabel="Seconds", ylabel="Column", title="The network's output")
    if labels:
        below.set_yticks(range(rows.shape[1]), Path(labels).read_text().split())
    figure.colorbar(image)
    figure.savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
