"""`thconv inspect` on a network's config, and the picture of a network's topology."""

from pathlib import Path

import pytest

from tests.nnet3.helpers import NETWORK
from thconv_cli import init_network
from thconv_cli.report.topology import boxes_of

from .test_command import texts_of


def test_a_config_has_the_facts_of_the_model_that_it_makes(thconv, facts, workdir):
    Path("config").write_text(NETWORK)
    thconv("init", "config", "raw")
    before, after = (facts("--frame-subsampling-factor=3", name) for name in ("config", "raw"))
    assert before | {"source": "raw"} == after and (before["left_context"], before["right_context"]) == (2, 1)


def test_each_layer_stands_below_what_it_reads_unless_that_closes_a_recurrence(workdir):
    Path("config").write_text(NETWORK)
    boxes = boxes_of(init_network("config").nnet)
    arrows = {(boxes[arrow.source], box): arrow.offsets for box in boxes for arrow in box.arrows}
    upward = {(a.name, b.name): offsets for (a, b), offsets in arrows.items() if a.row >= b.row}
    assert upward == {("r", "gates"): (-1,), ("c", "lstm"): (-1,)}
    assert len({(box.row, box.column) for box in boxes}) == len(boxes) == 18
    (tdnn,) = (box for box in boxes if box.name == "tdnn")
    assert (tdnn.contents, tdnn.dim) == ("affine, relu, batchnorm, dropout", 8)
    assert [(boxes[arrow.source].name, arrow.offsets) for arrow in tdnn.arrows] == [("lda", (-2, 1))]


def test_the_plot_shows_every_branch(report, workdir):
    pytest.importorskip("matplotlib")
    Path("config").write_text(NETWORK)
    report("--plot=plot.svg", "config")
    assert {"Topology", "output-xent", "RestrictedAttention", "-2,1"} <= set(texts_of("plot.svg"))
