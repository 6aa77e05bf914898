"""Configs of small networks, written briefly."""

from pathlib import Path

import numpy as np

from tests.nnet3.helpers import with_statistics
from thconv_cli import init_network, write_object


def config(*layers, dim=6, more=""):
    """A layer is `name Type keys [< descriptor]`, and by default reads the one before."""
    lines, last = [f"input-node name=input dim={dim}", more], "input"
    for layer in layers:
        layer, _, source = layer.partition(" < ")
        name, kind, keys = layer.split(" ", 2)
        lines.append(f"component name={name} type={kind}Component {keys}")
        lines.append(f"component-node name={name} component={name} input={source or last}")
        last = name
    return "\n".join([*lines, f"output-node name=output input={last}\n"])


def network(text, step=1, trained=False):
    """It is also left in the working folder, as start.raw."""
    Path("config").write_text(text)
    net = init_network("config", frame_subsampling_factor=step)
    write_object(with_statistics(net.nnet, np.random.default_rng(0)) if trained else net.nnet, "start.raw")
    return net


def array(tensor):
    return tensor.detach().cpu().numpy()


def example(feats, first_frame, outputs, output_dim):
    """One of Kaldi's training examples, in text: sequences of frames, and targets of ones."""

    def block(name, times, sequences):
        indexes = [f"<I1> {n} {t} 0" for n in range(len(sequences)) for t in times]
        rows = "\n".join(" ".join(map(str, row)) for sequence in sequences for row in sequence)
        return f"<NnetIo> {name} <I1V> {len(indexes)} {' '.join(indexes)} [\n{rows} ]\n</NnetIo>"

    inputs = block("input", range(first_frame, first_frame + feats.shape[1]), feats)
    targets = block("output", outputs, np.ones((len(feats), len(outputs), output_dim)))
    return f"eg <Nnet3Eg> <NumIo> 2 {inputs} {targets} </Nnet3Eg>\n"


CONV = "num-filters-in=2 num-filters-out=3 height-in=3 height-out=3 time-offsets=-1,0,1 height-offsets=-1,0,1"
NETWORKS = {
    "convolutional": config(
        f"cnn TimeHeightConvolution {CONV} required-time-offsets=0 learning-rate-factor=0",
        "cnn.tanh Tanh dim=9",
        "cnn.norm BatchNorm dim=9 block-dim=3",
        "out Affine input-dim=11 output-dim=4 < Append(Offset(cnn.norm, 2), ReplaceIndex(ivector, t, 0))",
        more="input-node name=ivector dim=2",
    ),
    "factorized": config(
        "lda FixedAffine input-dim=6 output-dim=6",
        "linear Tdnn input-dim=6 output-dim=3 time-offsets=0,-3 use-bias=false",
        "affine Tdnn input-dim=3 output-dim=6 time-offsets=3,0,1",
        "sigmoid Sigmoid dim=6",
        "drop Dropout dim=6 dropout-proportion=0.3",
        "scale ScaleAndOffset dim=6 block-dim=3 < Sum(Scale(0.66, lda), drop)",
        "out LogSoftmax dim=6",
    ),
    "recurrent": config(
        "gates NaturalGradientAffine input-dim=9 output-dim=12 < Append(input, IfDefined(Offset(m, -3)))",
        "lstm LstmNonlinearity cell-dim=3 < Append(gates, IfDefined(Offset(c, -3)))",
        "cut BackpropTruncation dim=6 scale=0.8 clipping-threshold=0.01 zeroing-threshold=0.01",
        "in Linear input-dim=3 output-dim=6 < m",
        "gru GruNonlinearity cell-dim=2 < Append(in, IfDefined(Offset(h, 1)))",
        more="dim-range-node name=c input-node=cut dim-offset=0 dim=3\n"
        "dim-range-node name=m input-node=cut dim-offset=3 dim=3\n"
        "dim-range-node name=h input-node=gru dim-offset=0 dim=2",
    ),
    "attention": config(
        "in Affine input-dim=6 output-dim=18",
        "heads RestrictedAttention num-heads=2 key-dim=2 value-dim=2 num-left-inputs=1 num-right-inputs=1",
        "out Normalize dim=10",
    ),
    "x-vector": config(
        "tdnn Tdnn input-dim=6 output-dim=4 time-offsets=-2,0,2",
        "sums StatisticsExtraction input-dim=4",
        "pool StatisticsPooling input-dim=9 left-context=9 right-context=10000 output-stddevs=true",
        "out Affine input-dim=8 output-dim=3",
    ),
}
