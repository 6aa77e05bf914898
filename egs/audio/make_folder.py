#!/usr/bin/env python3
"""make_folder.py DIR: writes DIR/model, which tells three synthetic vowels apart, and DIR/vowels.wav."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

import thconv_cli as thconv

RATE, BINS = 16000, 24
FORMANTS = {"silence": (), "a": (730, 1090, 2440), "i": (270, 2290, 3010), "u": (300, 870, 2240)}
SPOKEN = "silence a i silence u a silence i u silence"
rng = np.random.default_rng(0)


def sound(name: str, seconds: float, rate: int) -> np.ndarray:
    """The harmonics of a wavering pitch, shaped by the vowel's formants, in some noise."""
    t = np.arange(int(seconds * rate)) / rate
    pitch = 120 + 15 * np.sin(2 * np.pi * (2 * t + rng.random()))
    phase, wave = 2 * np.pi * np.cumsum(pitch) / rate, rng.normal(0, 0.003, len(t))
    for k in range(1, 30):
        gain = sum(1 / (1 + ((k * pitch - formant) / 80) ** 2) for formant in FORMANTS[name])
        wave += 0.1 * gain * np.sin(k * phase)
    return wave


def features(name: str, folder: Path) -> np.ndarray:
    soundfile.write(wav := folder / f"train-{name}.wav", sound(name, 2, RATE), RATE)
    command = ["compute-fbank-feats", f"--config={folder}/model/conf/fbank.conf", wav, f"ark:{wav}.ark"]
    subprocess.run([sys.executable, "-m", "thconv_cli", *command], check=True)
    return next(thconv.read_table(f"ark:{wav}.ark"))[1]


def network(classes: list[np.ndarray]) -> str:
    """Gaussian classes with one variance are a linear layer and a softmax. Three frames vote."""
    means, variance = np.array([x.mean(0) for x in classes]), 100 * np.mean([x.var(0) for x in classes])
    weights, bias = np.tile(means / variance, 3), -1.5 * (means**2).sum(1) / variance
    rows = "\n".join(" ".join(map(str, row)) for row in weights)
    return f"""<Nnet3>
input-node name=input dim={BINS}
component-node name=scores component=scores input=Append(Offset(input, -2), input, Offset(input, 2))
component-node name=softmax component=softmax input=scores
output-node name=output input=softmax objective=linear

<NumComponents> 2
<ComponentName> scores <FixedAffineComponent> <LinearParams> [\n{rows} ]
<BiasParams> [ {" ".join(map(str, bias))} ] </FixedAffineComponent>
<ComponentName> softmax <SoftmaxComponent> <Dim> {len(classes)} <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0
</SoftmaxComponent> </Nnet3>
"""


def main(folder: Path) -> None:
    for part in ("am", "conf"):
        (folder / "model" / part).mkdir(parents=True, exist_ok=True)
    (folder / "model/conf/fbank.conf").write_text(f"--num-mel-bins={BINS}\n--high-freq=4000\n")
    (folder / "model/conf/model.conf").write_text("--frame-subsampling-factor=3\n")
    (folder / "model/am/final.mdl").write_text(network([features(name, folder) for name in FORMANTS]))
    (folder / "labels.txt").write_text("\n".join(FORMANTS))
    rate = 22050  # the folder resamples it
    soundfile.write(
        folder / "vowels.wav", np.concatenate([sound(name, 0.3, rate) for name in SPOKEN.split()]), rate
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
