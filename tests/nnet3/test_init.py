"""`thconv init` and `init_network` on the configs of whole networks."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.network.helpers import SMALL_MODEL, as_acoustic_model, assert_close
from thconv_cli import ThconvError, init_network, read_network, read_object, write_object
from thconv_cli.nnet3.descriptors import normal_form, parse_descriptor
from thconv_cli.nnet3.initial import _STARTS

from .helpers import NETWORK, assert_same_model

RANDOM = ("LinearParams", "BiasParams", "Params", "w_h", "Scales")
ENDS = "input-node name=input dim=4\noutput-node name=output input=input\n"
AFFINE = "input-dim=60 output-dim=200"
LEARNING = "learning-rate=0.1 learning-rate-factor=0.5 max-change=2 l2-regularize=0.01"
CONV = "num-filters-in=40 num-filters-out=40 height-in=4 time-offsets=-1,0 height-offsets=0,1"

# Each type with its defaults, and then with every other key.
COMPONENTS = {
    "Affine": [AFFINE, f"{AFFINE} param-stddev=2 bias-stddev=3 orthonormal-constraint=1", "matrix=m.mat"],
    "NaturalGradientAffine": [
        AFFINE,
        f"{AFFINE} {LEARNING} param-stddev=0 bias-stddev=0.1 bias-mean=4 orthonormal-constraint=-1 rank-in=3 "
        "rank-out=5 update-period=2 num-samples-history=99 alpha=2",
        "matrix=m.mat input-dim=2 output-dim=2 rank-in=-1",
    ],
    "FixedAffine": [AFFINE, "matrix=m.mat"],
    "Linear": [
        AFFINE,
        f"{AFFINE} use-natural-gradient=false orthonormal-constraint=2 alpha=1",
        "matrix=m.mat",
    ],
    "Tdnn": [
        f"{AFFINE} time-offsets=3,-3",
        f"{AFFINE} time-offsets=0 bias-mean=2 alpha-in=1 alpha-out=2 num-samples-history=9 rank-out=7",
        f"{AFFINE} time-offsets=0 use-bias=false use-natural-gradient=F orthonormal-constraint=-1",
    ],
    "TimeHeightConvolution": [
        f"{CONV} height-out=4",
        f"{CONV} height-out=2 height-subsample-out=2 required-time-offsets=0 bias-stddev=0 param-stddev=3 "
        f"max-memory-mb=9 num-minibatches-history=2 alpha-in=1 alpha-out=2 rank-in=4 {LEARNING}",
        "num-filters-in=2 num-filters-out=2 height-in=2 height-out=2 offsets=0,0;-1,0;0,1 init-unit=true",
    ],
    "RectifiedLinear": ["dim=4 block-dim=2 self-repair-scale=1e-5 self-repair-lower-threshold=0.05"],
    "Sigmoid": ["dim=4 self-repair-upper-threshold=0.9"],
    **{name: ["dim=4"] for name in ("Tanh", "Softmax", "LogSoftmax")},
    "BatchNorm": ["dim=4", "dim=4 block-dim=2 epsilon=0.1 target-rms=0.5"],
    "Normalize": ["dim=4", "input-dim=4 block-dim=2 target-rms=0.5 add-log-stddev=true"],
    "BackpropTruncation": [
        "dim=4",
        "dim=4 scale=0.8 clipping-threshold=3 zeroing-threshold=2 zeroing-interval=9 recurrence-interval=3",
    ],
    "LstmNonlinearity": [
        "cell-dim=200",
        "cell-dim=200 param-stddev=2 use-dropout=true sigmoid-self-repair-threshold=0.1 "
        "tanh-self-repair-threshold=0.3 self-repair-scale=0.01",
    ],
    "GruNonlinearity": [
        "cell-dim=30",
        "cell-dim=30 recurrent-dim=20 param-stddev=2 self-repair-threshold=0.1 self-repair-scale=0.01 "
        "alpha=1 rank-in=2 rank-out=3 update-period=5",
    ],
    "OutputGruNonlinearity": [
        "cell-dim=300",
        "cell-dim=300 param-mean=3 param-stddev=2 rank=2 update-period=5",
    ],
    "GeneralDropout": [
        "dim=4",
        "dim=4 block-dim=2 time-period=5 dropout-proportion=0.1 continuous=true test-mode=true",
        "dim=4 specaugment-max-proportion=0.5 specaugment-max-regions=2",
    ],
    "Dropout": [
        "dim=4 dropout-proportion=0",
        "dim=4 dropout-proportion=1 dropout-per-frame=true test-mode=t",
    ],
    "DropoutMask": ["output-dim=3", "output-dim=3 dropout-proportion=0.1 continuous=true test-mode=true"],
    "SpecAugmentTimeMask": ["dim=4", "dim=4 zeroed-proportion=0.1 time-mask-max-frames=3"],
    "NaturalGradientPerElementScale": [
        "dim=4",
        "dim=300 param-mean=0 param-stddev=2 rank=2 update-period=3 num-samples-history=9 alpha=1",
        "scales=v.vec",
    ],
    "FixedScale": ["dim=300", "dim=4 scale=0.5", "scales=v.vec"],
    "ScaleAndOffset": ["dim=4", "dim=4 block-dim=2 rank=3 use-natural-gradient=false max-change=1"],
    "RestrictedAttention": [
        "key-dim=3 value-dim=2 num-left-inputs=2 num-right-inputs=1",
        "key-dim=3 value-dim=2 num-left-inputs=2 num-right-inputs=1 num-heads=2 time-stride=3 key-scale=0.2 "
        "num-left-inputs-required=0 num-right-inputs-required=-1 output-context=false",
    ],
    "StatisticsExtraction": [
        "input-dim=4",
        "input-dim=4 input-period=2 output-period=4 include-variance=false",
    ],
    "StatisticsPooling": [
        "input-dim=5 left-context=0 right-context=3",
        "input-dim=5 input-period=3 left-context=3 right-context=6 num-log-count-features=1 "
        "output-stddevs=true variance-floor=0.1",
    ],
    "NoOp": ["dim=4", "dim=4 backprop-scale=0.5"],
    "ElementwiseProduct": ["input-dim=4 output-dim=2"],
    "SumBlock": ["input-dim=4 output-dim=2", "input-dim=4 output-dim=1 scale=0.25"],
    "Permute": ["column-map=2,0,1"],
}


def test_every_type_has_kaldis_tokens_defaults_and_distributions(kaldi, thconv, workdir):
    assert COMPONENTS.keys() == _STARTS.keys()
    Path("m.mat").write_text("[ 1 2 3\n 4 5 6 ]\n")
    Path("v.vec").write_text("[ 1 2 3 ]\n")
    lines = {
        f"{kind}{number}": f"type={kind}Component {keys}"
        for kind, forms in COMPONENTS.items()
        for number, keys in enumerate(forms)
    }
    Path("config").write_text(
        ENDS + "".join(f"component name={name} {line}\n" for name, line in lines.items())
    )
    kaldi("nnet3-init", "config", "theirs")
    thconv("init", "config", "ours")
    kaldi("nnet3-info", "ours")
    assert_same_model("ours", "theirs", RANDOM)

    theirs = read_object("theirs").components
    for name, component in read_object("ours").components.items():
        for token in component.fields.keys() & RANDOM:
            got, wanted = component[token], theirs[name][token]
            if wanted.size < 100 or not wanted.std():
                assert np.array_equal(got, wanted), (name, token)
            else:
                error = 5 * wanted.std() / wanted.size**0.5
                assert abs(got.mean() - wanted.mean()) < 1.5 * error > abs(got.std() - wanted.std()), name


@pytest.mark.parametrize("name", ["mini_librispeech_cnn_tdnn_1b", "ami_cnn_tdnn_lstm_1a"])
def test_a_recipes_network_has_kaldis_structure(shared, kaldi, thconv, workdir, name):
    with tarfile.open(shared / "conformance/recipes.tar.gz") as archive:
        for suffix in ("config", "idct.mat"):
            Path(f"{name}.{suffix}").write_bytes(archive.extractfile(f"recipes/{name}.{suffix}").read())
    kaldi("nnet3-init", f"{name}.config", "theirs")
    thconv("init", f"{name}.config", "ours")
    assert_same_model("ours", "theirs", RANDOM)


def _descriptors(inner):
    return st.one_of(
        st.builds("Offset({}, {})".format, inner, st.integers(-2, 2)),
        st.builds("Offset({}, {}, {})".format, inner, st.integers(-1, 1), st.integers(-1, 1)),
        st.builds("Round({}, {})".format, inner, st.integers(1, 3)),
        st.builds("ReplaceIndex({}, {}, 1)".format, inner, st.sampled_from("tx")),
        st.builds("IfDefined({})".format, inner),
        st.builds("Failover({}, {})".format, inner, inner),
        st.lists(inner, min_size=1, max_size=3).map(lambda terms: f"Sum({','.join(terms)})"),
    )


LEAVES = [
    "a",
    "b",
    "Switch(a, Offset(b, 0))",
    "Scale(1, a)",
    "Scale(0.1234567, Scale(2, Sum(a, Offset(b, 1))))",
]


@settings(max_examples=8)
@given(st.lists(st.recursive(st.sampled_from(LEAVES), _descriptors, max_leaves=6), min_size=20, max_size=20))
def test_descriptors_are_stored_in_kaldis_normal_form(kaldi, descriptors):
    descriptors += [f"Offset(Append(a, Append({descriptors[0]}, b)), 1)", "Sum(Append(a, b), Append(b, a))"]
    config = "input-node name=a dim=2\ninput-node name=b dim=2\n" + "".join(
        f"output-node name=o{number} input={text}\n" for number, text in enumerate(descriptors)
    )
    lines = kaldi("nnet3-init", "--binary=false", "-", "-", stdin=config.encode()).decode().splitlines()[3:]
    for text, line in zip(descriptors, lines, strict=False):
        assert f" input={normal_form(parse_descriptor(text))} objective" in line


NEW_OUTPUT = """
component name=extra type=TanhComponent dim=4
component-node name=extra component=extra input=Offset(drop, 2)
component name=output.affine type=LinearComponent input-dim=4 output-dim=7
component-node name=output.affine component=output.affine input=extra
"""


def test_a_base_keeps_its_weights_and_gets_new_lines_where_kaldi_puts_them(kaldi, thconv, workdir):
    thconv("init", "-", "base", stdin=NETWORK.encode())
    Path("new").write_text(NEW_OUTPUT)
    kaldi("nnet3-init", "base", "new", "theirs")
    thconv("init", "--base=base", "new", "ours")
    assert_same_model("ours", "theirs", ["Params"])
    for base in ("base", read_network("base")):
        write_object(init_network("new", base=base).nnet, "python")
        assert Path("python").read_bytes() == Path("ours").read_bytes()


def test_a_base_that_is_an_acoustic_model_gives_a_raw_network(thconv, workdir):
    Path("final.mdl").write_text(as_acoustic_model(SMALL_MODEL, "1"))
    thconv("init", "--base=final.mdl", "-", "raw", stdin=b"output-node name=output input=tdnn")
    assert read_object("raw").num_pdfs is None and read_object("raw").nodes["output"].sources == ["tdnn"]


def test_lines_for_a_base_need_one_and_must_fit_it(thconv, workdir):
    thconv("init", "-", "base", stdin=NETWORK.encode())
    Path("new").write_text("component name=output.affine type=AffineComponent input-dim=5 output-dim=2")
    assert "name that with --base" in thconv("init", "new", "out", status=1).error
    error = thconv("init", "--base=base", "new", "out", status=1).error
    assert "new, line 1: component output.affine: input: it has 4 columns" in error


def test_each_seed_gives_its_own_model_every_time(thconv):
    models = [thconv("init", f"--srand={n}", "-", "-", stdin=NETWORK.encode()).stdout for n in (0, 1, -1, 0)]
    assert len(set(models)) == 3 and models[0] == models[3]


def test_init_network_takes_the_keywords_of_read_network(thconv, workdir, rng, caplog):
    Path("config").write_text(NETWORK)
    net = init_network(Path("config"), srand=3, frame_subsampling_factor=3, backend="numpy")
    assert "statistics" not in caplog.text and "no output needs the nodes spare, unused" in caplog.text
    thconv("init", "--srand=3", "config", "raw")
    feats = rng.standard_normal((10, 6))
    assert_close(net.compute(feats), read_network("raw").compute(feats)[::3], 1e-5)


def test_a_config_as_people_type_it(thconv):
    typed = NETWORK.replace(" dim=6\n", " dim=6 dim=7 # the first counts\n\n\t").replace("=lda ", "='lda'\t")
    typed = typed.replace("input=Scale(0.5, xent)", 'input="Scale( .5 ,xent )"').replace("\n", " \r\n")
    clean = thconv("init", "-", "-", stdin=NETWORK.encode()).stdout
    assert thconv("init", "-", "-", stdin=f"# a network\n{typed}".encode("utf-8-sig")).stdout == clean


def test_a_matrix_is_sought_from_the_working_folder_and_then_beside_the_config(workdir):
    Path("configs").mkdir()
    Path("configs/final.config").write_text(
        ENDS + "component name=a type=FixedAffineComponent matrix=exp/lda"
    )
    for path, value in (("configs/lda", 1), ("exp/lda", 2)):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(f"[ {value} 0 ]")
        assert init_network("configs/final.config").nnet.components["a"].params == [[value]]


def test_a_config_runs_no_command_and_quotes_no_file(thconv, workdir):
    Path("private").write_text("secret words\n")
    for name, complaint in (("touch ran |", "cannot run a command"), ("private", "cannot read private")):
        config = f"{ENDS}component name=a type=FixedAffineComponent matrix='{name}'"
        error = thconv("inspect", "-", stdin=config.encode(), status=1).error
        assert complaint in error and "secret" not in error and not Path("ran").exists()


RELU = "component name=a type=RectifiedLinearComponent"
BAD_LINES = {
    f"{RELU} dim=3.0": "dim: expected a 32-bit integer, found '3.0'",
    f"{RELU} dim=0": "dim: the value is 0, but must be at least 1",
    f"{RELU} dimm=4": "lacks dim=; is dimm meant for it?",
    f"{RELU} dim=4 block_dim=2": "'block_dim'; did you mean block-dim?",
    f"{RELU} dim=4 block-dim=3": "block-dim: the value is 3, but must divide dim=4",
    f"{RELU} dim=4 max-change=1": "'max-change'; it takes block-dim, dim,",
    f"{RELU} 4": "type: Kaldi's nnet3 has no type",
    f"{RELU} dim=5\ncomponent-node name=a component=a input=input": "line 4: node a: input: it has 4 columns",
    f"{RELU} dim=4\n{RELU} dim=4": "line 4: name: there is a component called a already, in bad, line 3",
    f"{RELU} dim=4\ncomponent-node name=a component=a input=Offset(a, -1)": "a has no IfDefined",
    "component name=a type=BatchNorm dim=4": "did you mean BatchNormComponent?",
    "component name=a type=BatchNormComponent dim=4 test-mode=1": "test-mode: expected true or false",
    "component name=a type=BatchNormComponent dim=4 epsilon=nan": "epsilon: expected a number",
    "component name=a type=DropoutComponent dim=4 dropout-proportion=2": "must be from 0 to 1",
    "component name=a type=PnormComponent input-dim=4 output-dim=2": "PnormComponent, but cannot create one",
    "component name=a type=PermuteComponent column-map=0,0": "column-map: it must hold each of 0 to 1",
    "component name=a type=TdnnComponent input-dim=4 output-dim=4 time-offsets=1,1": "be distinct",
    "component name=a type=FixedAffineComponent matrix=absent": "matrix: there is no file absent",
    "component name=a type=AffineComponent input-dim=900000 output-dim=900000": "its weights is too large",
    "component name=a type=StatisticsExtractionComponent input-dim=4 input-period=2": "not a multiple",
    "component name=a type=TimeHeightConvolutionComponent num-filters-in=1": "lacks num-filters-out=",
    "component name=1a type=TanhComponent dim=4": "name: expected a letter or _",
    "component-node name=a component=b input=input": "component: there is no component called b",
    "output-node name=o input=inptu": "input: there is no node called inptu; did you mean input?",
    "output-node name=o input=output": "cannot read the output-node output",
    "output-node name=o input=Offset(input)": "input: expected ',' in Offset",
    "output-node name=o input=Sum(input, Const(1, 3))": "different widths: [4, 3]",
    "output-node name=o input=Switch(input, Sum(input, input))": "a Switch cannot hold",
    "output-node name=o input=input objective=cubic": "objective: expected linear or quadratic",
    "dim-range-node name=d input-node=input dim-offset=2 dim=3": "pass the 4 columns of input",
    "relu-layer name=a dim=4": "expected one of component,",
}


@pytest.mark.parametrize("line", BAD_LINES)
def test_a_bad_line_is_named_and_leaves_no_file(thconv, workdir, line):
    Path("bad").write_text(f"{ENDS}{line}\n")
    error = thconv("init", "bad", "out", status=1).error
    assert f"bad, line {3 + line.count(chr(10))}" in error and BAD_LINES[line] in error
    assert [path.name for path in workdir.iterdir()] == ["bad"]


def test_a_network_that_cannot_fit_in_memory_is_refused_before_any_of_it_is_made(workdir):
    line = "component name=a{} type=LinearComponent input-dim=32768 output-dim=32768\n"
    Path("config").write_text(ENDS + "".join(map(line.format, range(4000))))
    with pytest.raises(ThconvError, match=r"need 17179\.9 GB of memory"):
        init_network("config")
