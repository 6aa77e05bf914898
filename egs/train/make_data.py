#!/usr/bin/env python3
"""make_data.py DIR: noisy recordings of synthetic vowels from many voices, and a label for every 10 ms.

It makes DIR/{first,second}_{train,test}, each with WAV files, wav.scp and labels.ark.
"""

import sys
import wave
from pathlib import Path

import numpy as np

import thconv_cli as thconv

RATE, SHIFT, FRAMES = 8000, 80, 120
FORMANTS = {  # in Hz. Label 0 is silence
    "first": [(270, 2290, 3010), (530, 1840, 2480), (730, 1090, 2440), (570, 840, 2410), (300, 870, 2240)],
    "second": [(390, 1990, 2550), (660, 1720, 2410), (490, 1350, 1690)],
}
RECORDINGS = {"first_train": 192, "first_test": 32, "second_train": 48, "second_test": 32}
rng = np.random.default_rng(0)


def vowel(formants: np.ndarray, pitch: float, num_samples: int) -> np.ndarray:
    """Pulses at the pitch, through a resonance at each formant."""
    pulses = np.diff(np.floor(np.arange(num_samples + 1) * pitch / RATE))
    ratios = np.fft.rfftfreq(num_samples, 1 / RATE)[:, None] / formants
    samples = np.fft.irfft(
        np.fft.rfft(pulses) / (1 - ratios**2 + 100j * ratios / formants).prod(1), num_samples
    )
    return (samples - samples.mean()) / samples.std()


def recording(vowels: list[tuple[int, int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """One voice, with a pitch, a size and a loudness of its own, says vowels and pauses at random."""
    pitch, size, loudness = rng.uniform(90, 240), rng.uniform(0.92, 1.12), rng.uniform(500, 3000)
    pieces, labels = [], []
    while len(labels) < FRAMES:
        label, frames = rng.integers(len(vowels) + 1), rng.integers(12, 30)
        formants = size * rng.normal(1, 0.02, 3) * vowels[label - 1]
        pieces.append(vowel(formants, pitch * rng.uniform(0.9, 1.1), frames * SHIFT) * (label > 0))
        labels += [label] * frames
    samples = np.concatenate(pieces)[: FRAMES * SHIFT] + rng.normal(0, rng.uniform(0.05, 0.3), FRAMES * SHIFT)
    return (loudness * samples).astype("<i2"), np.array(labels[:FRAMES])


def main(top: str) -> None:
    for name, count in RECORDINGS.items():
        (folder := Path(top, name)).mkdir(parents=True, exist_ok=True)
        labels = {}
        for key in (f"{name}_{number:03}" for number in range(count)):
            samples, labels[key] = recording(FORMANTS[name.partition("_")[0]])
            with wave.open(str(folder / f"{key}.wav"), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes(samples.tobytes())
        (folder / "wav.scp").write_text("".join(f"{key} {folder / key}.wav\n" for key in labels))
        thconv.write_table(f"ark:{folder}/labels.ark", labels, kind="integers")


if __name__ == "__main__":
    main(*sys.argv[1:])
