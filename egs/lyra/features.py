#!/usr/bin/env python3
"""Lyra's features of 16 kHz WAV files, as an archive on stdout. With no file, those of a synthetic glide.

Example: egs/lyra/features.py speech.wav | thconv condition wavegru ark:- ark:conditioning.ark
"""

import argparse
import sys
import wave
from pathlib import Path

import numpy as np

from thconv_cli import ThconvError, write_table

RATE, HOP, WINDOW, FFT_SIZE = 16000, 640, 1280, 2048
TOP_HZ = 7920
FLOOR = 500


def mel(hz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(hz / 700)


def log_mel(samples: np.ndarray, num_bins: int) -> np.ndarray:
    """One row for each whole hop of samples, which are on the scale of int16. Its window ends with it."""
    padded = np.concatenate([np.zeros(WINDOW - HOP), samples])
    frames = padded[HOP * np.arange(len(samples) // HOP)[:, None] + np.arange(WINDOW)]
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1], FFT_SIZE))

    position = mel(np.fft.rfftfreq(FFT_SIZE, 1 / RATE)) / mel(TOP_HZ) * (num_bins + 1)
    triangles = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(1, num_bins + 1)))
    return (np.log(np.maximum(magnitudes @ triangles, FLOOR)) / 10).astype(np.float32)


def read_wav(path: str) -> np.ndarray:
    try:
        with wave.open(path) as wav:
            if (wav.getframerate(), wav.getnchannels(), wav.getsampwidth()) != (RATE, 1, 2):
                raise ThconvError(f"{path} must be 16 kHz mono, with 16-bit samples")
            return np.frombuffer(wav.readframes(wav.getnframes()), np.int16)
    except (OSError, EOFError, wave.Error) as error:
        raise ThconvError(f"cannot read {path} as a WAV file: {error}") from error


def glide(seconds: int = 2) -> np.ndarray:
    """A buzz that rises from 100 to 250 Hz, in bursts as long as syllables."""
    time = np.arange(seconds * RATE) / RATE
    cycles = np.cumsum(np.linspace(100, 250, len(time))) / RATE
    return 2000 * (cycles % 1 - 0.5) * np.maximum(0, np.sin(2 * np.pi * 3 * time))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--num-bins", type=int, default=160, help="160 for Lyra's released model")
    parser.add_argument("wavs", nargs="*", metavar="WAV", help="its name without the suffix is the key")
    args = parser.parse_args()
    try:
        with write_table("ark:-") as table:
            for path in args.wavs:
                table.write(Path(path).stem, log_mel(read_wav(path), args.num_bins))
            if not args.wavs:
                table.write("glide", log_mel(glide(), args.num_bins))
    except ThconvError as error:
        sys.exit(f"ERROR (features.py) {error}")


if __name__ == "__main__":
    main()
