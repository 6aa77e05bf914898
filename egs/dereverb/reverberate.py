#!/usr/bin/env python3
"""Makes clean and reverberant copies of log filterbank energies, each less its mean in every band.

Example: egs/dereverb/reverberate.py scp:feats.scp ark:clean.ark ark:reverberant.ark
"""

import argparse

import numpy as np

from thconv_cli import read_table, write_table

RT60_FRAMES = 30  # the room's echo falls by 60 dB in 0.3 s
BINS_PER_BAND = 4


def reverberate(feats: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Adds a diffuse echo as loud as the speech: in each frequency bin, noise with the power of the past."""
    power = np.exp(feats, dtype=np.float64)
    lags = np.arange(2 * RT60_FRAMES)
    decay = np.where(lags > 0, 1e-6 ** (lags / RT60_FRAMES), 0)
    echo_power = np.stack([np.convolve(band, decay / decay.sum())[: len(feats)] for band in power.T], axis=1)

    real, imaginary = rng.normal(scale=0.5**0.5, size=(2, BINS_PER_BAND, *feats.shape))
    spectrum = np.sqrt(power) + np.sqrt(echo_power) * (real + 1j * imaginary)
    return np.log(np.mean(np.abs(spectrum) ** 2, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("feats", "clean", "reverberant"):
        parser.add_argument(name)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    with (
        read_table(args.feats) as table,
        write_table(args.clean) as clean,
        write_table(args.reverberant) as reverberant,
    ):
        for key, feats in table:
            heard = reverberate(feats, rng)
            clean.write(key, feats - feats.mean(axis=0))
            reverberant.write(key, heard - heard.mean(axis=0))


if __name__ == "__main__":
    main()
