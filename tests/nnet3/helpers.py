"""Small networks, and the comparison of two model files."""

from dataclasses import replace

import numpy as np

from thconv_cli import read_object

# Two outputs, a recurrence, an unused node and component, and statistics of every kind.
NETWORK = """
input-node name=input dim=6
input-node name=spare dim=2
component name=lda type=FixedAffineComponent input-dim=6 output-dim=6
component-node name=lda component=lda input=input
component name=tdnn.affine type=NaturalGradientAffineComponent input-dim=12 output-dim=8
component-node name=tdnn.affine component=tdnn.affine input=Append(Offset(lda, -2), Offset(lda, 1))
component name=tdnn.relu type=RectifiedLinearComponent dim=8
component-node name=tdnn.relu component=tdnn.relu input=tdnn.affine
component name=tdnn.batchnorm type=BatchNormComponent dim=8 block-dim=4
component-node name=tdnn.batchnorm component=tdnn.batchnorm input=tdnn.relu
component name=tdnn.dropout type=GeneralDropoutComponent dim=8 continuous=true
component-node name=tdnn.dropout component=tdnn.dropout input=tdnn.batchnorm
component name=gates type=TdnnComponent input-dim=10 output-dim=8 time-offsets=0 learning-rate-factor=0.3
component-node name=gates component=gates input=Append(tdnn.dropout, IfDefined(Offset(r, -1)))
component name=mask type=DropoutMaskComponent output-dim=3 continuous=true
component-node name=mask component=mask input=mask
component name=lstm type=LstmNonlinearityComponent cell-dim=2 use-dropout=true
component-node name=lstm component=lstm input=Append(gates, IfDefined(Offset(c, -1)), mask)
component name=cut type=BackpropTruncationComponent dim=4
component-node name=cut component=cut input=lstm
dim-range-node name=c input-node=cut dim-offset=0 dim=2
dim-range-node name=r input-node=cut dim-offset=2 dim=2
component name=gru type=OutputGruNonlinearityComponent cell-dim=2
component-node name=gru component=gru input=Append(lstm, r)
component name=drop type=DropoutComponent dim=4 dropout-proportion=0.1
component-node name=drop component=drop input=gru
component name=output.affine type=AffineComponent input-dim=4 output-dim=3
component-node name=output.affine component=output.affine input=drop
output-node name=output input=output.affine
component name=time type=SpecAugmentTimeMaskComponent dim=8
component-node name=time component=time input=tdnn.batchnorm
component name=at type=RestrictedAttentionComponent key-dim=2 value-dim=2 num-left-inputs=1 num-right-inputs=0
component-node name=xent component=at input=time
output-node name=output-xent input=Scale(0.5, xent) objective=quadratic
component name=unused type=LinearComponent input-dim=2 output-dim=2
component-node name=unused component=unused input=spare
"""

TOPOLOGY = """<Topology> <TopologyEntry> <ForPhones> 1 2 3 </ForPhones> <State> 0 <PdfClass> 0
<Transition> 0 0.5 <Transition> 1 0.5 </State> <State> 1 </State> </TopologyEntry> </Topology>"""
TRANSITIONS = f"""<TransitionModel> {TOPOLOGY} <Triples> 3 1 0 0 2 0 1 3 0 2 </Triples>
<LogProbs> [ 0 -0.7 -0.7 -0.7 -0.7 -0.7 -0.7 ] </LogProbs> </TransitionModel> """

_COUNTS = "Count OderivCount NumDimsProcessed SelfRepairTotal StatsCount NumElementsClipped NumElementsZeroed"
_AVERAGES = "ValueAvg DerivAvg OderivRms SelfRepairProb StatsMean StatsVar"


def with_statistics(nnet, rng):
    """The network as if it had been trained."""

    def trained(_, component):
        fields = dict(component.fields)
        for token, value in fields.items():
            if token in _COUNTS.split():
                fields[token] = type(value)(rng.integers(10, 100))
            elif token in _AVERAGES.split():
                shape = value.shape if value.size else component["Dim"]
                fields[token] = rng.uniform(0.3, 1, shape).astype(np.float32)
        return replace(component, fields=fields)

    return nnet.with_components(trained)


def assert_same_model(path, reference, random_tokens=()):
    """All lines, tokens and values agree. Of the arrays of `random_tokens`, only the shapes."""
    got, wanted = read_object(path), read_object(reference)
    assert got.lines == wanted.lines
    for (name, ours), (their_name, theirs) in zip(got.all_components(), wanted.all_components(), strict=True):
        assert (name, ours.type, list(ours.fields)) == (their_name, theirs.type, list(theirs.fields))
        for token, value in theirs.fields.items():
            mine, where = ours.fields[token], f"<{token}> of {name}"
            assert type(mine) is type(value), where
            if isinstance(value, np.ndarray):
                assert (mine.shape, mine.dtype) == (value.shape, value.dtype), where
            if token in (*random_tokens, "NumComponents"):
                continue
            if isinstance(value, np.ndarray | float):
                np.testing.assert_allclose(mine, value, rtol=1e-5, atol=2e-6, err_msg=where)
            else:
                assert mine == value, where
    contexts = [
        n.acoustic_model and (n.acoustic_model.left_context, n.acoustic_model.right_context)
        for n in (got, wanted)
    ]
    assert contexts[0] == contexts[1] and got.num_pdfs == wanted.num_pdfs
