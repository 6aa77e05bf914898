"""Networks with random weights and the layer sizes of Kaldi's LibriSpeech CNN-TDNNs. They need no file."""

from collections.abc import Sequence

from thconv_cli.network.creation import create
from thconv_cli.nnet3.build import NetworkConfig
from thconv_cli.nnet3.nnet import Nnet

MINI_CONVOLUTIONS = (
    (48, 40),
    (48, 40),
    (64, 20),
    (64, 20),
    (64, 10),
    (128, 5),
)  # filters and height of outputs
FULL_CONVOLUTIONS = (64, 40), (64, 40), (128, 20), (128, 20), (256, 10), (256, 10)


class Builder:
    """Writes a config. Each method adds nodes, and returns the name of the last."""

    def __init__(self) -> None:
        self.lines = ["input-node name=input dim=40"]

    def add(self, name: str, kind: str, source: str, keys: str) -> str:
        self.lines.append(f"component name={name} type={kind}Component {keys}")
        self.lines.append(f"component-node name={name} component={name} input={source}")
        return name

    def tdnn(
        self, name: str, source: str, dim_in: int, dim_out: int, offsets: str = "0", keys: str = ""
    ) -> str:
        return self.add(
            name, "Tdnn", source, f"input-dim={dim_in} output-dim={dim_out} time-offsets={offsets} {keys}"
        )

    def bottleneck(self, name: str, source: str, dim_in: int, dim_out: int, offsets: str = "0") -> str:
        return self.tdnn(name, source, dim_in, dim_out, offsets, "use-bias=false orthonormal-constraint=-1")

    def batchnorm(self, source: str, dim: int, keys: str = "") -> str:
        return self.add(f"{source}.batchnorm", "BatchNorm", source, f"dim={dim} {keys}")

    def relu_batchnorm(self, source: str, dim: int, keys: str = "") -> str:
        return self.batchnorm(self.add(f"{source}.relu", "RectifiedLinear", source, f"dim={dim}"), dim, keys)

    def convolutions(self, x: str, filters_in: int, sizes: Sequence[tuple[int, int]]) -> str:
        height_in = 40
        for number, (filters, height) in enumerate(sizes, 1):
            keys = (
                f"num-filters-in={filters_in} num-filters-out={filters} height-in={height_in} "
                f"height-out={height} height-subsample-out={height_in // height} time-offsets=-1,0,1 "
                f"height-offsets=-1,0,1 learning-rate-factor={0.333 if number == 1 else 1}"
            )
            x = self.add(f"cnn{number}", "TimeHeightConvolution", x, keys)
            x = self.relu_batchnorm(x, filters * height, f"block-dim={filters}")
            filters_in, height_in = filters, height
        return x

    def tdnnf(self, x: str, dim_in: int, num_layers: int, dim: int, bottleneck: int, prefinal: int) -> str:
        """The factorized layers, and those before the output layer."""
        x = self.bottleneck("tdnnf0.linear", x, dim_in, prefinal)
        x = self.relu_batchnorm(self.tdnn("tdnnf0", x, prefinal, dim), dim)
        for number in range(1, num_layers):
            y = self.bottleneck(f"tdnnf{number}.linear", x, dim, bottleneck, "-3,0")
            y = self.relu_batchnorm(self.tdnn(f"tdnnf{number}", y, bottleneck, dim, "0,3"), dim)
            x = self.add(f"tdnnf{number}.sum", "NoOp", f"Sum(Scale(0.66, {x}), {y})", f"dim={dim}")
        x = self.tdnn("prefinal", self.bottleneck("prefinal-l", x, dim, prefinal), prefinal, dim)
        return self.batchnorm(
            self.bottleneck("prefinal.linear", self.relu_batchnorm(x, dim), dim, prefinal), prefinal
        )

    def network(self, name: str, output: str) -> Nnet:
        lines = (*self.lines, f"output-node name=output input={output}")
        return create(NetworkConfig(name, tuple(enumerate(lines, 1))))


def random_cnn_tdnn() -> Nnet:
    """That of LibriSpeech, but it takes 40 features and no i-vector."""
    builder = Builder()
    x = builder.tdnnf(builder.convolutions("input", 1, FULL_CONVOLUTIONS), 2560, 12, 1536, 160, 256)
    return builder.network("a random CNN-TDNN", builder.tdnn("output.affine", x, 256, 6000))


def mini_cnn_tdnn() -> Nnet:
    """All that leads to `output` in mini_librispeech's cnn_tdnn_1b, i-vector and SpecAugment included."""
    builder = Builder()
    builder.lines.append("input-node name=ivector dim=100")
    x = builder.batchnorm(builder.add("idct", "FixedAffine", "input", "input-dim=40 output-dim=40"), 40)
    x = builder.add("freq-mask", "GeneralDropout", x, "dim=40 specaugment-max-proportion=0.5")
    x = builder.add(
        "time-mask", "SpecAugmentTimeMask", x, "dim=40 zeroed-proportion=0.2 time-mask-max-frames=20"
    )
    ivector = builder.add(
        "ivector-linear", "Linear", "ReplaceIndex(ivector, t, 0)", "input-dim=100 output-dim=200"
    )
    ivector = builder.batchnorm(ivector, 200, "target-rms=0.025")
    columns = (
        column for height in range(40) for column in (height, *range(40 + 5 * height, 45 + 5 * height))
    )
    x = builder.add(
        "combine", "Permute", f"Append({x}, {ivector})", f"column-map={','.join(map(str, columns))}"
    )
    x = builder.tdnnf(builder.convolutions(x, 6, MINI_CONVOLUTIONS), 640, 9, 768, 96, 192)
    return builder.network("mini_librispeech's CNN-TDNN", builder.tdnn("output.affine", x, 192, 2336))


def random_tdnn_lstm(cell: int = 1024, projection: int = 256) -> Nnet:
    """Two TDNN layers, each followed by Kaldi's fast-lstmp-layer. It takes an i-vector."""
    builder = Builder()
    builder.lines.append("input-node name=ivector dim=100")

    def columns(name: str, source: str, offset: int, dim: int) -> str:
        builder.lines.append(f"dim-range-node name={name} input-node={source} dim-offset={offset} dim={dim}")
        return name

    x, dim = "Append(input, ReplaceIndex(ivector, t, 0))", 140
    for name in "lstm1", "lstm2":
        x = builder.relu_batchnorm(builder.tdnn(f"{name}.tdnn", x, dim, cell, "-3,0,3"), cell)
        last_r, last_c = (f"IfDefined(Offset({name}.{part}, -3))" for part in "rc")
        gates = builder.tdnn(f"{name}.W", f"Append({x}, {last_r})", cell + projection, 4 * cell)
        cm = builder.add(
            name, "LstmNonlinearity", f"Append({gates}, {last_c})", f"cell-dim={cell} param-stddev=0.1"
        )
        columns(f"{name}.c", cm, 0, cell)
        dim = 2 * projection
        x = builder.tdnn(f"{name}.rp", columns(f"{name}.m", cm, cell, cell), cell, dim)
        columns(f"{name}.r", x, 0, projection)
    x = builder.add("softmax", "LogSoftmax", builder.tdnn("output.affine", x, dim, 3000), "dim=3000")
    return builder.network("a random TDNN-LSTM", x)
