#!/usr/bin/env python3
"""Writes a small CNN-TDNN with random weights to stdout, as a text nnet3 model for 40 filterbank energies."""

import numpy as np

HEIGHT, FILTERS, HIDDEN, OUTPUTS = 40, 16, 64, 50
NODES = f"""\
input-node name=input dim={HEIGHT}
component-node name=cnn1 component=cnn1 input=input
component-node name=relu1 component=relu1 input=cnn1
component-node name=cnn2 component=cnn2 input=relu1
component-node name=relu2 component=relu2 input=cnn2
component-node name=tdnn component=tdnn input=Append(Offset(relu2, -3), relu2, Offset(relu2, 3))
component-node name=relu3 component=relu3 input=tdnn
component-node name=final component=final input=relu3
component-node name=softmax component=softmax input=final
output-node name=output input=softmax objective=linear
"""
rng = np.random.default_rng(0)


def weights(rows: int, columns: int) -> str:
    def text(values: np.ndarray) -> str:
        return " ".join(f"{value:.4f}" for value in values)

    matrix = "\n".join(map(text, rng.normal(scale=columns**-0.5, size=(rows, columns))))
    return f"<LinearParams> [\n{matrix} ]\n<BiasParams> [ {text(rng.normal(scale=0.1, size=rows))} ]\n"


def convolution(filters_in: int, subsample: int) -> tuple[str, str]:
    offsets = " ".join(f"{time},{height}" for time in (-1, 0, 1) for height in (-1, 0, 1))
    return "TimeHeightConvolutionComponent", (
        f"<LearningRate> 0.001 <Model> <ConvolutionModel> <NumFiltersIn> {filters_in} "
        f"<NumFiltersOut> {FILTERS} <HeightIn> {HEIGHT} <HeightOut> {HEIGHT // subsample} "
        f"<HeightSubsampleOut> {subsample} <Offsets> [ {offsets} ]\n<RequiredTimeOffsets> [ -1 0 1 ]\n"
        f"</ConvolutionModel> {weights(FILTERS, 9 * filters_in)}<MaxMemoryMb> 200 <UseNaturalGradient> F "
        "<NumMinibatchesHistory> 4 <AlphaInOut> 4 4 <RankInOut> 4 4 "
    )


def affine(dim_in: int, dim_out: int) -> tuple[str, str]:
    return "AffineComponent", f"<LearningRate> 0.001 {weights(dim_out, dim_in)}"


def nonlinearity(kind: str, dim: int) -> tuple[str, str]:
    return f"{kind}Component", f"<Dim> {dim} <ValueAvg> [ ]\n<DerivAvg> [ ]\n<Count> 0 "


def main() -> None:
    components = {
        "cnn1": convolution(filters_in=1, subsample=1),
        "relu1": nonlinearity("RectifiedLinear", FILTERS * HEIGHT),
        "cnn2": convolution(filters_in=FILTERS, subsample=2),
        "relu2": nonlinearity("RectifiedLinear", FILTERS * HEIGHT // 2),
        "tdnn": affine(3 * FILTERS * HEIGHT // 2, HIDDEN),
        "relu3": nonlinearity("RectifiedLinear", HIDDEN),
        "final": affine(HIDDEN, OUTPUTS),
        "softmax": nonlinearity("LogSoftmax", OUTPUTS),
    }
    print(f"<Nnet3> \n{NODES}\n<NumComponents> {len(components)}")
    for name, (kind, fields) in components.items():
        print(f"<ComponentName> {name} <{kind}> {fields}</{kind}>")
    print("</Nnet3>")


if __name__ == "__main__":
    main()
