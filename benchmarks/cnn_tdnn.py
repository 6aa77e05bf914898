"""A network with random weights and the layer sizes of Kaldi's LibriSpeech CNN-TDNN: it needs no file."""

import numpy as np

from thconv_cli import ConvolutionModel
from thconv_cli.nnet3.components import Component
from thconv_cli.nnet3.nnet import Nnet, parse_node

CONVOLUTIONS = (64, 40), (64, 40), (128, 20), (128, 20), (256, 10), (256, 10)  # filters and height of outputs
TDNNF_LAYERS, DIM, BOTTLENECK, PREFINAL, PDFS = 12, 1536, 160, 256, 6000
SQUARE = [(t, h) for t in (-1, 0, 1) for h in (-1, 0, 1)]


class Builder:
    """Each method adds nodes, and returns the name of the last."""

    def __init__(self) -> None:
        self.lines = ["input-node name=input dim=40"]
        self.components: dict[str, Component] = {}
        self._rng = np.random.default_rng(0)

    def add(self, name: str, kind: str, source: str, **fields: object) -> str:
        self.components[name] = Component(f"{kind}Component", fields)
        self.lines.append(f"component-node name={name} component={name} input={source}")
        return name

    def weighted(self, name: str, kind: str, source: str, rows: int, columns: int, **fields: object) -> str:
        params = self._rng.standard_normal((rows, columns), np.float32) / columns**0.5
        fields |= {"LearningRate": 1e-3, "LinearParams": params, "BiasParams": params[:, 0].copy()}
        return self.add(name, kind, source, **fields)

    def tdnn(self, name: str, source: str, dim_in: int, dim_out: int, offsets: tuple[int, ...] = (0,)) -> str:
        return self.weighted(name, "Tdnn", source, dim_out, dim_in * len(offsets), TimeOffsets=offsets)

    def relu_batchnorm(self, source: str, dim: int, block_dim: int) -> str:
        relu = self.add(f"{source}.relu", "RectifiedLinear", source, Dim=dim)
        statistics = {"StatsMean": np.full(block_dim, 0.4), "StatsVar": np.full(block_dim, 0.6), "Count": 1}
        sizes = {"Dim": dim, "BlockDim": block_dim}
        return self.add(
            f"{source}.batchnorm", "BatchNorm", relu, TargetRms=1, Epsilon=1e-3, **sizes, **statistics
        )


def random_cnn_tdnn() -> Nnet:
    """It takes 40 features and no i-vector."""
    builder = Builder()
    x, filters_in, height_in = "input", 1, 40
    for number, (filters, height) in enumerate(CONVOLUTIONS, 1):
        model = ConvolutionModel(
            filters_in, filters, height_in, height, height_in // height, SQUARE, (-1, 0, 1)
        )
        x = builder.weighted(
            f"cnn{number}", "TimeHeightConvolution", x, filters, model.param_cols, Model=model
        )
        x, filters_in, height_in = builder.relu_batchnorm(x, filters * height, filters), filters, height

    x = builder.tdnn("tdnnf0.linear", x, filters_in * height_in, PREFINAL)
    x = builder.relu_batchnorm(builder.tdnn("tdnnf0", x, PREFINAL, DIM), DIM, DIM)
    for number in range(1, TDNNF_LAYERS):
        y = builder.tdnn(f"tdnnf{number}.linear", x, DIM, BOTTLENECK, (-3, 0))
        y = builder.relu_batchnorm(builder.tdnn(f"tdnnf{number}", y, BOTTLENECK, DIM, (0, 3)), DIM, DIM)
        x = builder.add(f"tdnnf{number}.sum", "NoOp", f"Sum(Scale(0.75, {x}), {y})", Dim=DIM)

    x = builder.tdnn("prefinal", builder.tdnn("prefinal-l", x, DIM, PREFINAL), PREFINAL, DIM)
    x = builder.tdnn("prefinal.linear", builder.relu_batchnorm(x, DIM, DIM), DIM, PREFINAL)
    x = builder.tdnn("output.affine", x, PREFINAL, PDFS)
    lines = (*builder.lines, f"output-node name=output input={x}")
    return Nnet("a random CNN-TDNN", lines, dict(map(parse_node, lines)), builder.components)
