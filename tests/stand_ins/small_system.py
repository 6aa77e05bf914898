"""A small acoustic model with random weights, with its graphs, features and i-vectors, all made by Kaldi."""

from pathlib import Path

import numpy as np

from tests.network.helpers import save

WORDS = "one", "two", "three"  # word n is phone n, which has two states
LENGTHS = {"ann_1": 165, "ann_2": 202, "bob_1": 163, "bob_2": 133}
TRANSCRIPTS = "ann_1 1 2\nann_2 3 3 1\nbob_1 2\nbob_2 2 1 3\n"
FEATURE_DIM, IVECTOR_DIM, PERIOD, NUM_PDFS = 24, 4, 10, 2 * len(WORDS)

TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 3 </ForPhones>
<State> 0 <PdfClass> 0 <Transition> 0 0.75 <Transition> 1 0.25 </State>
<State> 1 <PdfClass> 1 <Transition> 1 0.5 <Transition> 2 0.5 </State>
<State> 2 </State> </TopologyEntry> </Topology>
"""
NETWORK = f"""
input-node name=input dim={FEATURE_DIM}
input-node name=ivector dim={IVECTOR_DIM}
component name=a type=AffineComponent input-dim={2 * FEATURE_DIM + IVECTOR_DIM} output-dim=16
component-node name=a component=a input=Append(Offset(input,-2),Offset(input,2),ReplaceIndex(ivector,t,0))
component name=relu type=RectifiedLinearComponent dim=16
component-node name=relu component=relu input=a
component name=b type=AffineComponent input-dim=32 output-dim={NUM_PDFS} param-stddev=2
component-node name=b component=b input=Append(Offset(relu,-3),Offset(relu,3))
component name=softmax type=LogSoftmaxComponent dim={NUM_PDFS}
component-node name=softmax component=softmax input=b
output-node name=output input=softmax
"""


def write_small_system(kaldi):
    """Into the working folder."""
    rng, numbers = np.random.default_rng(0), range(1, len(WORDS) + 1)
    save("feats.ark", {key: rng.standard_normal((n, FEATURE_DIM)) for key, n in LENGTHS.items()})
    save("ivectors_utt.ark", {key: rng.standard_normal(IVECTOR_DIM) for key in LENGTHS})
    online = {key: rng.standard_normal((-(-n // PERIOD), IVECTOR_DIM)) for key, n in LENGTHS.items()}
    save("ivectors_online.ark", online)
    texts = {
        "topo": TOPOLOGY,
        "text": TRANSCRIPTS,
        "utt2spk": "".join(f"{key} {key[:3]}\n" for key in LENGTHS),
        "words.txt": "".join(f"{word} {number}\n" for number, word in enumerate(["<eps>", *WORDS])),
        "loop": "fst \n" + "".join(f"0 0 {n} {n} {n / 7}\n" for n in numbers) + "0\n\n",  # any words
        "counts": f"[ {' '.join(map(str, range(5, 5 + NUM_PDFS)))} ]\n",
    }
    for name, text in texts.items():
        Path(name).write_text(text)

    kaldi("gmm-init-mono", "topo", 1, "gmm", "tree")
    kaldi("nnet3-init", "-", "random.raw", stdin=NETWORK.encode())
    kaldi("nnet3-am-init", "gmm", "random.raw", "flat.mdl")
    kaldi("nnet3-am-adjust-priors", "flat.mdl", "counts", "final.mdl")
    kaldi("fstcopy", "ark:loop", "scp:echo fst L.fst |")
    system, scales = ("tree", "gmm", "L.fst"), ("--transition-scale=1", "--self-loop-scale=0.1")
    kaldi("compile-train-graphs", *system, "ark:text", "ark:graphs.fsts")
    kaldi("compile-train-graphs", *scales, *system, "ark:text", "ark:graphs_scaled.fsts")
    kaldi("compile-train-graphs-fsts", *scales, *system, "ark:loop", "scp:echo fst HCLG.fst |")
