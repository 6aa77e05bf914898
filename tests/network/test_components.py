"""Each type of component, as real Kaldi initialises, writes and runs it."""

import re
import struct

import numpy as np
import pytest

from thconv_cli import read_network
from thconv_cli.formats.tokens import save_array
from thconv_cli.network.graph.meanings import COMPONENT_TYPES
from thconv_cli.nnet3.fields import TYPES

from .helpers import assert_close, assert_same_table, entries, save

CONV = "num-filters-in=2 num-filters-out=3 height-in=6"
ATTENTION = "num-heads=1 key-dim=3 value-dim=2 num-left-inputs=2 num-right-inputs=1 time-stride=2"
BOX = "input-x-dim=3 input-y-dim=2 input-z-dim=2"
STATISTICS = "StatisticsExtraction input-dim=12 input-period=1 output-period=1"

# Each takes 12 columns. A list is a chain.
COMPONENTS = [
    f"TimeHeightConvolution {CONV} height-out=6 time-offsets=-1,0,1 height-offsets=-1,0,1 l2-regularize=0.1",
    f"TimeHeightConvolution {CONV} height-out=3 height-subsample-out=2 offsets=-2,0;0,-1;0,1;4,0 "
    "required-time-offsets=0 learning-rate-factor=2 max-change=1 bias-stddev=1",
    "Tdnn input-dim=12 output-dim=5 time-offsets=-3,0,1",
    "Tdnn input-dim=12 output-dim=5 time-offsets=2,-1 use-bias=false orthonormal-constraint=-1",
    "NaturalGradientAffine input-dim=12 output-dim=5 orthonormal-constraint=1",
    "Affine input-dim=12 output-dim=5",
    "FixedAffine matrix=affine.mat",
    "Linear input-dim=12 output-dim=5",
    "RectifiedLinear dim=12 block-dim=4 self-repair-scale=1e-5 self-repair-lower-threshold=0.05",
    "Sigmoid dim=12 self-repair-upper-threshold=0.9",
    "Tanh dim=12",
    "Softmax dim=12",
    "LogSoftmax dim=12 block-dim=4",
    "NoOp dim=12 backprop-scale=0.5",
    "GeneralDropout dim=12 block-dim=4 continuous=true test-mode=true",
    "GeneralDropout dim=12 specaugment-max-proportion=0.5 specaugment-max-regions=2",
    "SpecAugmentTimeMask dim=12 zeroed-proportion=0.2 time-mask-max-frames=5",
    "Dropout dim=12 dropout-proportion=0.3 dropout-per-frame=true",
    "BackpropTruncation dim=12 scale=0.5",
    "FixedScale scales=vector.vec",
    "FixedBias bias=vector.vec",
    "PerElementScale vector=vector.vec",
    "ScaleAndOffset dim=12 block-dim=4",
    "BatchNorm dim=12 block-dim=4 target-rms=0.5 epsilon=0.1",
    "Normalize dim=12",
    "Normalize dim=12 block-dim=4 target-rms=0.5 add-log-stddev=true",
    "Permute column-map=3,1,2,0,11,10,9,4,5,6,8,7",
    "SumBlock input-dim=12 output-dim=4 scale=0.3",
    "StatisticsExtraction input-dim=12 input-period=2 output-period=4 include-variance=true",
    [
        f"{STATISTICS} include-variance=false",
        "StatisticsPooling input-dim=13 left-context=4 right-context=9 num-log-count-features=2",
    ],
    [STATISTICS, "StatisticsPooling input-dim=25 left-context=3 right-context=0 output-stddevs=true"],
    f"RestrictedAttention {ATTENTION}",
    f"RestrictedAttention {ATTENTION} num-left-inputs-required=0 output-context=false key-scale=0.9",
    ["Affine input-dim=12 output-dim=20", "LstmNonlinearity cell-dim=4"],
    ["Affine input-dim=12 output-dim=23", "LstmNonlinearity cell-dim=4 use-dropout=true"],
    "GruNonlinearity cell-dim=3",
    ["Affine input-dim=12 output-dim=13", "GruNonlinearity cell-dim=3 recurrent-dim=2"],
    "OutputGruNonlinearity cell-dim=4",
    "DropoutMask output-dim=3 dropout-proportion=0.25",
    "DropoutMask output-dim=3 dropout-proportion=0.25 continuous=true",
    "ElementwiseProduct input-dim=12 output-dim=4",
    "NaturalGradientPerElementScale dim=12 param-stddev=1",
    "PerElementOffset dim=12 block-dim=4 param-stddev=1",
    "ClipGradient dim=12",
    "Pnorm input-dim=12 output-dim=4",
    "SumGroup sizes=3,1,8",
    *(
        f"Convolution {BOX} filt-x-dim=2 filt-y-dim=1 filt-x-step=1 filt-y-step=1 num-filters=3 "
        f"input-vectorization-order={order}"
        for order in ("zyx", "yzx")
    ),
    f"Maxpooling {BOX} pool-x-size=2 pool-y-size=2 pool-z-size=1 pool-x-step=1 pool-y-step=1 pool-z-step=1",
    "BlockAffine input-dim=12 output-dim=6 num-blocks=3",
    "RepeatedAffine input-dim=12 output-dim=6 num-repeats=3 bias-stddev=1",
    "NaturalGradientRepeatedAffine input-dim=12 output-dim=6 num-repeats=3",
    "Composite num-components=2 component1='type=AffineComponent input-dim=12 output-dim=6' "
    "component2='type=PnormComponent input-dim=6 output-dim=2'",
    "Constant output-dim=4 output-stddev=1",
    "ConstantFunction input-dim=12 output-dim=4 output-stddev=1",
    "Distribute input-dim=12 output-dim=4",
]
TRAINED = {  # values that nnet3-init leaves neutral or empty
    r"<Count> 0 <StatsMean>.*?\]": "<Count> 7 <StatsMean> [ 1 -2 0 3 ]",
    r"<StatsVar>.*?\]": "<StatsVar> [ 2 0 0.5 9 ]",
    r"<Scales>  \[ 1 1 1 1 \]\s*<Offsets>.*?\]": "<Scales> [ 2 -3 0 -1e-6 ] <Offsets> [ 1 2 0 0 ]",
}


def as_chain(component):
    return [component] if isinstance(component, str) else component


def initialise(kaldi, chain, rng):
    """Make text.raw and binary.raw."""
    save_array(rng.standard_normal((5, 13)), "affine.mat")
    save_array(rng.standard_normal(12), "vector.vec")
    lines, source = ["input-node name=input dim=12"], "input"
    for number, component in enumerate(chain):
        kind, options = component.split(" ", 1)
        lines.append(f"component name=c{number} type={kind}Component {options}")
        reads_nothing = kind in ("Constant", "DropoutMask")
        named = f"c{number}" if reads_nothing else source
        lines.append(f"component-node name=c{number} component=c{number} input={named}")
        source = f"Append({source}, c{number})" if reads_nothing else f"c{number}"
    lines.append(f"output-node name=output input={source}")
    text = kaldi("nnet3-init", "--binary=false", "-", "-", stdin="\n".join(lines).encode()).decode()
    for pattern, trained in TRAINED.items():
        text = re.sub(pattern, trained, text)
    for name, binary in (("text.raw", "false"), ("binary.raw", "true")):
        kaldi("nnet3-copy", f"--binary={binary}", "-", name, stdin=text.encode())


def test_every_type_is_covered():
    covered = {part.split()[0] + "Component" for component in COMPONENTS for part in as_chain(component)}
    assert covered == set(COMPONENT_TYPES) == TYPES


@pytest.mark.parametrize("component", COMPONENTS, ids=lambda component: as_chain(component)[-1].split()[0])
def test_component_matches_kaldi(kaldi, thconv, workdir, rng, component):
    initialise(kaldi, as_chain(component), rng)
    feats = save("feats", {"long": rng.standard_normal((40, 12)), "short": rng.standard_normal((1, 12))})
    kaldi("nnet3-compute", "--frames-per-chunk=16", "binary.raw", feats, "ark:theirs")
    for model in ("text.raw", "binary.raw"):
        thconv("compute", "--frames-per-chunk=16", model, feats, "ark:ours")
        assert_same_table("ours", "theirs", tolerance=1e-5)
        for ours, theirs in zip(entries("ours")[0][1].T, entries("theirs")[0][1].T, strict=True):
            assert_close(ours, theirs)  # each column too, as some are far smaller than others
    for binary in ("true", "false"):
        copy = thconv("copy", f"--binary={binary}", "binary.raw", "-").stdout
        assert thconv("copy", "-", "-", stdin=copy).stdout == (workdir / "binary.raw").read_bytes()
    assert (
        f"num-parameters: {read_network('text.raw').nnet.num_parameters}\n"
        in kaldi("nnet3-info", "text.raw").decode()
    )


@pytest.mark.parametrize("component", COMPONENTS[:8], ids=lambda component: component.split()[0])
@pytest.mark.parametrize("form", ["text", "binary"])
def test_a_copied_component_is_kaldis_bytes(kaldi, thconv, workdir, rng, component, form):
    initialise(kaldi, [component], rng)
    copied = thconv("copy", "--component=c0", f"--binary={form == 'binary'}", "binary.raw", "-").stdout
    in_model = (workdir / f"{form}.raw").read_bytes().partition(b"<ComponentName> c0 ")[2]
    assert copied.removeprefix(b"\0B") == in_model.removesuffix(b"</Nnet3> ").removesuffix(b"\n")


def one_component(component, binary=False):
    nodes = b"""input-node name=input dim=2
component-node name=c component=c input=input
output-node name=output input=c"""
    count = struct.pack("<bi", 4, 1) if binary else b"1 "
    return b"\0B" * binary + b"<Nnet3> \n%s\n\n<NumComponents> %s<ComponentName> c %s </Nnet3> " % (
        nodes,
        count,
        component,
    )


OLD_FORMS = {
    b"<NaturalGradientAffineComponent> <LearningRate> 1 <LinearParams> [\n 1 2\n 0 1 ] <BiasParams> [ 1 0 ] "
    b"<RankIn> 1 <RankOut> 1 <UpdatePeriod> 4 <NumSamplesHistory> 2000 <Alpha> 4 <MaxChangePerSample> 0.075 "
    b"<IsGradient> F <UpdateCount> 9 <ActiveScalingCount> 0 <MaxChangeScaleStats> 9 "
    b"<NaturalGradientAffineComponent>": [12, 4],
    b"<TdnnComponent> <LearningRate> 0.1 <TimeOffsets> [ 0 ] <LinearParams> [\n 1 2 ] <BiasParams> [ ] "
    b"<OrthonormalConstraint> 0 <UseNaturalGradient> T <NumSamplesHistory> 2000 <Alpha> 4 <RankInOut> 1 1 "
    b"</TdnnComponent>": [11],
    b"<NoOpComponent> <Dim> 2 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0 <NumDimsSelfRepaired> 0 "
    b"<NumDimsProcessed> 0 </NoOpComponent>": [3, 4],
    b"<NormalizeComponent> <Dim> 2 <ValueAvg> [ ] <DerivAvg> [ ] <Count> 0 </NormalizeComponent>": [
        3 / 12.5**0.5,
        4 / 12.5**0.5,
    ],
    b"<DropoutComponent> <Dim> 2 <DropoutProportion> 0.5 </DropoutComponent>": [1.5, 2],
    b"<SpecAugmentTimeMaskComponent> <Dim> 2 <ZeroedProportion> 0.2 <TimeMaskMaxFrames> 5 <TestMode> "
    b"</SpecAugmentTimeMaskComponent>": [3, 4],
}


@pytest.mark.parametrize(("component", "expected"), OLD_FORMS.items(), ids=range(len(OLD_FORMS)))
def test_old_forms(workdir, component, expected):
    (workdir / "old.raw").write_bytes(one_component(component))
    assert_close(read_network("old.raw").compute([[3, 4]]), np.array([expected]), 1e-6)


def test_an_old_column_map_of_floats(workdir):
    column_map = b"FV " + struct.pack("<bi3f", 4, 3, 0.9999, 0.0001, 0)  # Kaldi takes the last as 2
    model = one_component(b"<PermuteComponent> <ColumnMap> %s</PermuteComponent>" % column_map, binary=True)
    (workdir / "old.raw").write_bytes(model.replace(b"dim=2", b"dim=3"))
    assert read_network("old.raw").compute([[3, 4, 5]]).tolist() == [[4, 3, 5]]


def test_batch_norm_without_statistics_warns(workdir, caplog):
    fields = b"<Dim> 2 <BlockDim> 1 <Epsilon> 3 <TargetRms> 1 <Count> 0 <StatsMean> [ 0 ] <StatsVar> [ 0 ]"
    (workdir / "new.raw").write_bytes(
        one_component(b"<BatchNormComponent> %s </BatchNormComponent>" % fields)
    )
    assert read_network("new.raw").compute([[3, 4]]).tolist() == [[1.5, 2]]
    assert "no statistics" in caplog.text


def test_a_softmax_has_kaldis_floor(workdir):
    (workdir / "m").write_bytes(one_component(b"<SoftmaxComponent> <Dim> 2 </SoftmaxComponent>"))
    assert read_network("m").compute([[0, 200]]).tolist() == [[np.float32(1e-20), 1]]


@pytest.mark.parametrize("algorithm", ["auto", "winograd"])
def test_frames_of_zeros_stay_zeros_before_a_normalize(kaldi, workdir, rng, algorithm):
    layer = "Tdnn input-dim=%d output-dim=256 time-offsets=-1,0,1 use-bias=false"
    initialise(kaldi, [layer % 12, "RectifiedLinear dim=256", layer % 256, "Normalize dim=256"], rng)
    feats = rng.standard_normal((40, 12))
    feats[11:30] = 0
    assert not read_network("binary.raw", algorithm=algorithm).compute(feats)[13:28].any()
