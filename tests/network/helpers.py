"""Small things that the network tests share."""

import numpy as np

from thconv_cli import init_network
from thconv_cli.formats.tables import read_table, write_table
from thconv_cli.network.offline.chunks import ChunkOptions
from thconv_cli.network.offline.runner import Task, run_side_by_side


def assert_close(got, wanted, tolerance=1e-3):
    """Of one shape, and within `tolerance` of the largest wanted value."""
    assert got.shape == wanted.shape
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=1e-3))


def save(path, entries):
    """Write a dict or a list of pairs as an archive, and return its specifier."""
    with write_table(f"ark:{path}") as table:
        for key, value in entries.items() if isinstance(entries, dict) else entries:
            table.write(key, value)
    return f"ark:{path}"


def entries(path, kind="matrix"):
    with read_table(f"ark:{path}", kind) as table:
        return list(table)


def assert_same_table(path, reference, kind="matrix", tolerance=1e-3):
    got, wanted = entries(path, kind), entries(reference, kind)
    assert wanted and [key for key, _ in got] == [key for key, _ in wanted]
    for (_, ours), (_, theirs) in zip(got, wanted, strict=True):
        assert_close(ours, theirs, tolerance)


SMALL_MODEL = """<Nnet3>
input-node name=input dim=2
input-node name=ivector dim=1
component-node name=tdnn component=tdnn input=input
component-node name=relu component=relu input=tdnn
output-node name=output input=Sum(relu, ReplaceIndex(ivector, t, 0)) objective=linear
output-node name=output-xent input=tdnn objective=linear

<NumComponents> 2
<ComponentName> tdnn <TdnnComponent> <LearningRate> 0.001 <TimeOffsets> [ -1 2 ]
<LinearParams>  [
  1 2 3 4 ]
<BiasParams>  [ 0.5 ]
<OrthonormalConstraint> 0 <UseNaturalGradient> T <NumSamplesHistory> 2000 <AlphaInOut> 4 4 <RankInOut> 1 1
</TdnnComponent>
<ComponentName> relu <RectifiedLinearComponent> <Dim> 1 <ValueAvg>  [ ]
<DerivAvg>  [ ]
<Count> 0 </RectifiedLinearComponent>
</Nnet3>
"""


def small_output(feats, ivector):
    """What SMALL_MODEL computes."""
    padded = np.pad(feats, ((1, 2), (0, 0)), "edge")
    return np.maximum(padded[:-3] @ [[1], [2]] + padded[3:] @ [[3], [4]] + 0.5, 0) + ivector


def as_acoustic_model(raw, priors):
    transitions = "<TransitionModel> <Topology> </Topology> </TransitionModel>"
    return f"{transitions} {raw} <LeftContext> 1 <RightContext> 2 <Priors> [ {priors} ]\n"


def on_the_offline_executor(network, feats, ivector):
    """The utterance as one chunk, also where `compute` would run it as a stream."""
    rows = np.empty((-(-len(feats) // network.schedule.step), network.output_dim), np.float32)
    if len(feats):
        [chunk] = ChunkOptions().cut(network.schedule, len(feats), ivector)
        run_side_by_side(network.bind(network.optimised, network.schedule), [Task(chunk, feats, rows)])
    return rows


def _layer(name, kind, keys, source):
    component = f"component name={name} type={kind}Component {keys}\n"
    return component + f"component-node name={name} component={name} input={source}\n"


def _tdnnf(name, source, stride):
    linear, affine = f"time-offsets={-stride},0 use-bias=false", f"time-offsets=0,{stride}"
    return (
        _layer(f"{name}.linear", "Tdnn", f"input-dim=64 output-dim=32 {linear}", source)
        + _layer(f"{name}.affine", "Tdnn", f"input-dim=32 output-dim=64 {affine}", f"{name}.linear")
        + _layer(f"{name}.relu", "RectifiedLinear", "dim=64", f"{name}.affine")
        + _layer(name, "NoOp", "dim=64", f"Sum(Scale(0.66, {source}), {name}.relu)")
    )


_INPUTS = "input-node name=input dim=16\ninput-node name=ivector dim=4\n"
_SQUARE = "height-in=4 height-out=4 time-offsets=-1,0,1 height-offsets=-1,0,1"
_SPLICED = "Append(Offset(input, -1), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))"
_OUTPUT = _layer("last", "Affine", "input-dim=64 output-dim=40", "b") + "output-node name=output input=last\n"
# Small networks of the recipes' shapes, for features of 16 columns and i-vectors of 4.
RECIPE_LIKE = {
    "cnn": _INPUTS
    + _layer("cnn1", "TimeHeightConvolution", f"num-filters-in=4 num-filters-out=32 {_SQUARE}", "input")
    + _layer("cnn2", "TimeHeightConvolution", f"num-filters-in=32 num-filters-out=32 {_SQUARE}", "cnn1")
    + _layer("first", "Affine", "input-dim=132 output-dim=64", "Append(cnn2, ReplaceIndex(ivector, t, 0))")
    + _tdnnf("a", "first", 1)
    + _tdnnf("b", "a", 3)
    + _OUTPUT,
    "lstm": _INPUTS
    + _layer("first", "Affine", "input-dim=52 output-dim=64", _SPLICED)
    + _tdnnf("a", "first", 3)
    + _layer("gates", "Affine", "input-dim=96 output-dim=128", "Append(a, IfDefined(Offset(m, -3)))")
    + _layer("cell", "LstmNonlinearity", "cell-dim=32", "Append(gates, IfDefined(Offset(c, -3)))")
    + "dim-range-node name=c input-node=cell dim-offset=0 dim=32\n"
    + "dim-range-node name=m input-node=cell dim-offset=32 dim=32\n"
    + _tdnnf("b", "cell", 3)
    + _OUTPUT,
}


def recipe_like(folder, kind, **options):
    (folder / "final.config").write_text(RECIPE_LIKE[kind])
    return init_network(folder / "final.config", frame_subsampling_factor=3, **options)
