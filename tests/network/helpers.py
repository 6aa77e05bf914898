"""Small things that the network tests share."""

import numpy as np

from thconv_cli.formats.tables import read_table, write_table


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
