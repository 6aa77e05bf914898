"""Models, and the config lines that describe them."""

from dataclasses import replace

import numpy as np
import pytest

from thconv_cli import ConvolutionModel, ThconvError
from thconv_cli.nnet3.objects import ConvolutionConfig
from thconv_cli.plan.config import parse_config

SIZES = "num-filters-in=4 num-filters-out=8 height-in=8 height-out=4 height-subsample-out=2"
LINE = f"{SIZES} time-offsets=-3,0,3 height-offsets=-1,0,1"
MODEL = ConvolutionModel(4, 8, 8, 4, 2, [(t, h) for t in (-3, 0, 3) for h in (-1, 0, 1)], [3, 0, -3])


def test_derived_values():
    assert (MODEL.input_dim, MODEL.output_dim, MODEL.param_rows, MODEL.param_cols) == (32, 32, 8, 36)
    assert MODEL.all_time_offsets == MODEL.required_time_offsets == (-3, 0, 3)
    assert MODEL.time_offsets_modulus == 3
    assert replace(MODEL, offsets=[(5, 0), (5, 1)]).time_offsets_modulus == 0


def test_models_compare_and_hash_by_value():
    assert len({MODEL, ConvolutionModel.from_config(LINE), replace(MODEL, height_in=np.int32(8))}) == 1
    assert replace(MODEL, required_time_offsets=[0]) != MODEL


def test_each_switch_of_check():
    assert MODEL.check()
    assert not MODEL.check(allow_height_padding=False)
    odd_heights_unused = replace(MODEL, offsets=[(0, 0)], required_time_offsets=[0])
    assert odd_heights_unused.unused_heights() == [1, 3, 5, 7]
    assert not odd_heights_unused.check()
    assert odd_heights_unused.check(check_heights_used=False, allow_height_padding=False)


def test_an_output_height_needs_a_required_input():
    model = ConvolutionModel(1, 1, 2, 2, 1, [(0, -1), (1, 0)], [1])
    assert model.check()
    with pytest.raises(ThconvError, match="output height 0"):
        replace(model, required_time_offsets=[0]).validate()


@pytest.mark.parametrize(
    "text",
    [
        f"component name=cnn1.conv type=TimeHeightConvolutionComponent {LINE} max-change=0.75 rank-in=20",
        "\ufeff# a layer\r\n\r\n" + LINE.replace(" ", "  # why\r\n\t"),
        LINE.replace(" ", " \\\n"),
        LINE.replace("=", " = ").replace(",", ", "),
        f"{SIZES} time-offsets='-3,0,3' height-offsets=\"-1,0,+1\" required-time-offsets=undef",
        f"{SIZES} offsets=3,1;3,0;3,-1;0,-1;0,0;0,1;-3,0;-3,1;-3,-1",
        f"{LINE} height-in=99",
    ],
)
def test_spellings_of_one_config(text):
    assert ConvolutionModel.from_config(text) == MODEL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"\n{LINE}\nnum_filters_in=4", "line 3: unknown key 'num_filters_in'; did you mean num-filters-in?"),
        (f"{LINE}\ninit-unit=yes", "line 2: init-unit: expected true or false"),
        (f"{LINE} bias-stddev=0,5", "bias-stddev: expected a number, found '0,5'"),
        (f"{LINE} bias-stddev=-1", "must not be negative"),
        (f"{LINE} max-memory-mb=0", "must be positive"),
        (f"{LINE} num-minibatches-history=1", "greater than 1"),
        (f"{LINE} init-unit=true", "to be equal"),
        (f"{LINE} offsets=0,0", "either offsets, or both"),
        (f"{LINE} required-time-offsets=", "expected a 32-bit integer, found ''"),
        (f"{LINE} stray", "height-offsets: expected a 32-bit integer, found '1 stray'"),
        (f"{LINE} type=AffineComponent", "found 'AffineComponent'"),
        (f"component {LINE}\ncomponent {LINE}", "line 2: a second component"),
        (f"input-node name=input\n{LINE}", "expected key=value, found 'input-node'"),
        (f"{SIZES} offsets=0,0;1", "expected time,height pairs"),
        (f"{SIZES} time-offsets=0", "but has time-offsets"),
        ("height-in=3", "lacks num-filters-in, num-filters-out, height-out"),
        (f"height-out=0 {LINE}", "height-out is 0, but must be positive"),
        (f"height-in=2000000000 {LINE}", "input dimension"),
        (f"num-filters-in=100000 num-filters-out=100000 {LINE}", "number of parameters is too large"),
    ],
)
def test_config_faults(text, message):
    with pytest.raises(ThconvError) as caught:
        ConvolutionModel.from_config(text)
    assert message in str(caught.value)


def test_unused_heights_get_a_warning(caplog):
    ConvolutionModel.from_config(f"{SIZES} offsets=0,0")
    assert "4 of the input heights are never used" in caplog.text


@pytest.mark.parametrize(
    ("setting", "stddev"), [("", 1 / 24), ("param-stddev=-1", 1 / 24), ("param-stddev=3", 3)]
)
def test_random_weights_have_the_configs_spread(setting, stddev):
    values = parse_config(f"num-filters-in=64 num-filters-out=2000 {LINE} bias-stddev=0.5 {setting}")
    config = ConvolutionConfig.from_values(values, "the config")
    params, bias = config.initial_weights()
    assert params.std() == pytest.approx(stddev, rel=0.01)
    assert bias.std() == pytest.approx(0.5, rel=0.05)
