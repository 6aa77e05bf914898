"""All that nnet3-copy can do to a network, in its order."""

import logging
from dataclasses import replace

from ..errors import Message, Option, ThconvError, located
from ..formats.names import Filename
from ..formats.text import numbered_lines
from ..formats.tokens import open_reader
from ..nnet3.build import NetworkConfig
from ..nnet3.edit import HAVE_TEST_MODE, edited, with_learning_rate, with_test_mode
from ..nnet3.nnet import Nnet
from ..nnet3.sums import scaled
from ..records import Value
from .creation import create
from .graph.lower import lower, modulus
from .graph.nodes import OUTPUT
from .graph.recurrence import folded
from .graph.schedule import Schedule

_log = logging.getLogger(__name__)


class Changes(Value):
    """The options of nnet3-copy. A negative learning rate is none."""

    nnet_config: Filename | None = None
    learning_rate: float = -1.0
    scale: float = 1.0
    edits_config: Filename | None = None
    edits: str = ""
    prepare_for_test: bool = False

    def apply(self, nnet: Nnet, raw: bool = False) -> Nnet:
        """A .mdl is changed as nnet3-am-copy does it, which scales after the edits and keeps test modes."""
        is_mdl, old_lines = bool(nnet.acoustic_model), nnet.lines
        if self.nnet_config:
            nnet = create(NetworkConfig.read(self.nnet_config), base=nnet)
        if self.learning_rate >= 0:
            nnet = with_learning_rate(nnet, self.learning_rate)
        if self.scale != 1 and not is_mdl:
            nnet = scaled(nnet, self.scale)
        nnet = edited(nnet, self._edits())
        if self.scale != 1 and is_mdl:
            nnet = scaled(nnet, self.scale)
        if self.prepare_for_test:
            nnet = with_test_mode(nnet, HAVE_TEST_MODE, True)
        elif self != Changes() and not is_mdl:
            nnet = with_test_mode(nnet, ["BatchNormComponent"], False)
        if raw or not is_mdl:
            return nnet.as_raw()
        return _with_contexts(nnet) if self.nnet_config or nnet.lines != old_lines else nnet

    def _edits(self) -> list[tuple[str, str]]:
        edits = []
        if self.edits_config:
            with open_reader(self.edits_config, detect=False) as reader:
                edits += [(f"{reader.name}, line {number}", text) for number, text in numbered_lines(reader)]
        for number, line in enumerate(self.edits.replace(";", "\n").splitlines(), 1):
            if text := line.partition("#")[0].strip():
                edits.append((f"{Option('edits')}, line {number}", text))
        return edits


def _with_contexts(nnet: Nnet) -> Nnet:
    """A .mdl file stores the context of its node `output`."""
    assert nnet.acoustic_model
    if "output" not in nnet.names_of("output-node"):
        raise ThconvError(
            "a .mdl file needs an output-node called output, and the edits leave none",
            (nnet.name,),
            f"give {Option('raw', True)} to write only the network",
        )
    with located(nnet.name):
        graph = folded(lower(nnet, "output"))
        left, right = Schedule(graph, 1, modulus(nnet, "output")).context
    if (dim := graph[OUTPUT].dim) != nnet.num_pdfs:
        _log.warning(
            Message(
                f"{nnet.name}: the output now has {dim} columns, but the transition model has "
                f"{nnet.num_pdfs} pdfs. {Option('raw', True)} would leave that out"
            )
        )
    return replace(nnet, acoustic_model=replace(nnet.acoustic_model, left_context=left, right_context=right))
