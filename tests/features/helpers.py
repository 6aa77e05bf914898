"""Synthetic audio, and model folders with random weights."""

from pathlib import Path

import numpy as np

from tests.network.twin import text_of

RATE, CEPS, IVECTOR_DIM = 8000, 5, 3
MFCC = f"--sample-frequency={RATE}\n--num-ceps={CEPS}\n--dither=0\n"
EXTRACTOR_FILES = {
    "lda-matrix": "final.mat",
    "global-cmvn-stats": "global_cmvn.stats",
    "diag-ubm": "final.dubm",
    "ivector-extractor": "final.ie",
    "cmvn-config": "online_cmvn.conf",
    "splice-config": "splice.conf",
}


def speech(seconds, rate=RATE, seed=0):
    """A gliding, swelling buzz in noise, as 16-bit samples."""
    random, t = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(140 + 40 * np.sin(5 * t + seed)) / rate
    buzz = sum(np.sin(k * phase) / k for k in range(1, 9)) * (1.1 + np.sin(9 * t))
    return (2000 * buzz + random.normal(0, 200, len(t))).astype(np.int16)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def stats(dim):
    return text_of(np.array([[*np.linspace(900, -100, dim), 50], [*np.full(dim, 4e4), 0]]))


def write_extractor(folder, gaussians=6, dim=4):
    random = np.random.default_rng(1)
    precisions = random.uniform(0.5, 2, (gaussians, dim))
    triangles = ("\n".join("0 " * i + str(p) for i, p in enumerate(row)) for row in precisions)
    files = {
        "final.mat": text_of(random.normal(0, 0.03, (dim, 3 * CEPS + 1))),
        "global_cmvn.stats": stats(CEPS),
        "final.dubm": f"""<DiagGMM> <WEIGHTS> {text_of(np.full(gaussians, 1 / gaussians))}
            <MEANS_INVVARS> {text_of(random.normal(size=precisions.shape))}
            <INV_VARS> {text_of(precisions)} </DiagGMM>\n""",
        "final.ie": f"""<IvectorExtractor> <w> [ ] <w_vec> {text_of(np.ones(gaussians))} <M> {gaussians}
            {" ".join(map(text_of, random.normal(0, 0.3, (gaussians, dim, IVECTOR_DIM))))}
            <SigmaInv> {" ".join(f"[ {rows} ]" for rows in triangles)}
            <IvectorOffset> 5 </IvectorExtractor>\n""",
        "online_cmvn.conf": "# defaults\n",
        "splice.conf": "--left-context=1\n--right-context=1\n",
    }
    for name, text in files.items():
        write(Path(folder, name), text)


def extraction_config(folder):
    return "".join(f"--{option}={folder}/{name}\n" for option, name in EXTRACTOR_FILES.items())


def network(dim, recurrent=False):
    random, width = np.random.default_rng(2), 3 * dim + IVECTOR_DIM + 4 * recurrent
    state = ", IfDefined(Offset(tanh, -3))" * recurrent
    weights = random.normal(0, 0.01, (4, width))
    weights[:, 3 * dim :] *= 30
    return f"""<Nnet3>{" "}
input-node name=input dim={dim}
input-node name=ivector dim={IVECTOR_DIM}
component-node name=a component=a input=Append(Offset(input, -2), input, Offset(input, 4), \
ReplaceIndex(ivector, t, 0){state})
component-node name=tanh component=tanh input=a
output-node name=output input=Append(Offset(tanh, -3), Offset(tanh, 3)) objective=linear

<NumComponents> 2
<ComponentName> a <FixedAffineComponent> <LinearParams> {text_of(weights)}
<BiasParams> [ 0 0 0 0 ] </FixedAffineComponent>
<ComponentName> tanh <TanhComponent> <Dim> 4 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0 </TanhComponent>
</Nnet3>
"""


def write_vosk(folder, pitch=False, cmvn=False, recurrent=False):
    dim = CEPS + 3 * pitch
    write(f"{folder}/am/final.mdl", network(dim, recurrent))
    write(f"{folder}/conf/model.conf", "--beam=10.0\n--frame-subsampling-factor=3\n")
    write(f"{folder}/conf/mfcc.conf", MFCC)
    write_extractor(f"{folder}/ivector")
    if pitch:
        write(f"{folder}/conf/pitch.conf", f"--sample-frequency={RATE}\n--delta-pitch-noise-stddev=0\n")
    if cmvn:
        write(f"{folder}/am/global_cmvn.stats", stats(dim))


def write_online(folder, stale="/no/longer/here"):
    write(f"{folder}/final.mdl", network(CEPS))
    write(f"{folder}/frame_subsampling_factor", "3\n")
    write(f"{folder}/conf/mfcc.conf", MFCC)
    write_extractor(f"{folder}/ivector_extractor")
    config = extraction_config(f"{stale}/ivector_extractor") + "--max-count=100\n"
    write(f"{folder}/conf/ivector_extractor.conf", config)
    write(
        f"{folder}/conf/online.conf",
        f"""--feature-type=mfcc\n--mfcc-config={stale}/conf/mfcc.conf\n--endpoint.silence-phones=1:2
        --ivector-extraction-config={stale}/conf/ivector_extractor.conf\n""",
    )
