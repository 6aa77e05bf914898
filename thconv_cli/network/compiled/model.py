"""A model file, lowered and optimised, from which programs are compiled when they are first wanted."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypedDict

import numpy as np

from ...arguments import as_count
from ...backends.base import Backend
from ...errors import ThconvError, located
from ...formats.limits import check_limit
from ...nnet3.nnet import Nnet
from ..graph.live import with_ivector_of_each_frame
from ..graph.lower import followed_by, lower, modulus
from ..graph.meanings import lacks_statistics
from ..graph.nodes import INPUT, IVECTOR, OUTPUT
from ..graph.optimise import optimise
from ..graph.recurrence import folded
from ..graph.schedule import Schedule
from ..limits import MAX_CONTEXT
from ..ops.base import Graph
from ..ops.frame_ops import Activation, ScaleOffset
from .inputs import Inputs
from .program import Program
from .step import StepProgram
from .weights import Weights

_log = logging.getLogger(__name__)


class NetworkOptions(TypedDict, total=False):
    """What is wanted of a network: keywords of `read_network`, and options of the commands."""

    frame_subsampling_factor: int
    output_node: str
    use_priors: bool
    acoustic_scale: float
    apply_exp: bool


class Model:
    """`lowered` has a node for each of Kaldi's, with its own parameters.

    In `graph` each cycle of those is one scan. `optimised` is what runs.
    """

    def __init__(
        self,
        nnet: Nnet,
        backend: Backend,
        frame_subsampling_factor: int = 1,
        output_node: str = "output",
        *,
        use_priors: bool = False,
        acoustic_scale: float = 1.0,
        apply_exp: bool = False,
    ) -> None:
        self.nnet = nnet
        self.backend = backend
        self.frame_subsampling_factor = as_count("frame_subsampling_factor", frame_subsampling_factor)
        check_limit("frame_subsampling_factor", self.frame_subsampling_factor, MAX_CONTEXT)
        self.output_node = output_node
        # As in Kaldi, a zero prior or a weight that overflows just shows in the result.
        with located(nnet.name), np.errstate(all="ignore"):
            self.lowered = lower(nnet, output_node)
            self._add_scoring(use_priors, acoustic_scale, apply_exp)
            self.graph = folded(self.lowered)
            self.optimised = folded(optimise(self.lowered))
        self.input_dim = self.graph[INPUT].dim
        self.output_dim = self.graph[OUTPUT].dim
        self.ivector_dim = nnet.nodes[IVECTOR].dim if IVECTOR in nnet.names_of("input-node") else 0
        self.inputs = Inputs(self.input_dim, self.ivector_dim)
        self._warn_of_missing_statistics()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one sent to another process, compiles programs of its own."""
        return {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}

    @property
    def left_context(self) -> int:
        return self._context[0]

    @property
    def right_context(self) -> int:
        return self._context[1]

    @property
    def _context(self) -> tuple[int, int]:
        schedule = self.schedule
        with located(self.nnet.name):
            return schedule.context

    @cached_property
    def schedule(self) -> Schedule:
        """That of `optimised`."""
        return self.schedule_of(self.optimised, self.frame_subsampling_factor)

    @cached_property
    def xvector_schedule(self) -> Schedule:
        """Its output is at t = 0 alone."""
        return self.schedule_of(self.optimised, step=0)

    @cached_property
    def live(self) -> tuple[Graph, Schedule]:
        """For streams and looped mode, whose i-vector may change from frame to frame."""
        graph = with_ivector_of_each_frame(self.optimised)
        return graph, self.schedule_of(graph, self.frame_subsampling_factor, live=True)

    @cached_property
    def weights(self) -> Weights:
        return Weights(self.backend)

    def schedule_of(self, graph: Graph, step: int, live: bool = False) -> Schedule:
        with located(self.nnet.name):
            return Schedule(graph, step, modulus(self.nnet, self.output_node), live)

    def bind(self, graph: Graph, schedule: Schedule) -> Program:
        """For the offline executor."""
        return self._compiled(Program.bind, graph, schedule)

    def step_program(self, graph: Graph, schedule: Schedule) -> StepProgram:
        return self._compiled(StepProgram.compile, graph, schedule)

    @cached_property
    def _programs(self) -> dict[tuple, Any]:
        return {}

    def _compiled(
        self, compiler: Callable[[Graph, Schedule, Weights], Any], graph: Graph, schedule: Schedule
    ) -> Any:
        if (compiler, schedule) not in self._programs:
            with located(self.nnet.name):
                self._programs[compiler, schedule] = compiler(graph, schedule, self.weights)
        return self._programs[compiler, schedule]

    def _add_scoring(self, use_priors: bool, acoustic_scale: float, apply_exp: bool) -> None:
        """Make nnet3-compute's last steps nodes, so that they too are fused into the last layer."""
        if use_priors and (log_priors := self._log_priors()).size:
            self.lowered = followed_by(self.lowered, "(priors)", ScaleOffset(offset=-log_priors))
        if acoustic_scale != 1:
            scale = np.array([acoustic_scale], np.float32)
            self.lowered = followed_by(self.lowered, "(acoustic-scale)", ScaleOffset(scale))
        if apply_exp:
            self.lowered = followed_by(self.lowered, "(exp)", Activation("exp"))

    def _log_priors(self) -> np.ndarray:
        priors, dim = self.nnet.priors, self.lowered[OUTPUT].dim
        if priors is None:
            raise ThconvError("priors were asked for, but this is a raw network: only a .mdl file holds them")
        if len(priors) not in (0, dim):
            raise ThconvError(
                f"there are {len(priors)} priors, but node {self.output_node} has {dim} columns"
            )
        if not len(priors):
            _log.warning(
                f"{self.nnet.name} holds no priors, as is usual for a chain model: none are subtracted"
            )
        return np.log(priors)

    def _warn_of_missing_statistics(self) -> None:
        used = dict.fromkeys(node.component for node in self.lowered.values() if node.component)
        stored = (name for name in used if not self.nnet.is_from_config(name))
        if names := [name for name in stored if lacks_statistics(self.nnet.component_at(name))]:
            _log.warning(
                f"{self.nnet.name}: there are no statistics in {len(names)} batch-norm components, such as "
                f"{names[0]}. Using mean 0 and variance 1; Kaldi would make up random ones"
            )
