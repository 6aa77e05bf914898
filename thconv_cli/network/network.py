"""A model, ready to run."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_count, as_float32, as_ivector, as_pairs
from ..backends import get_backend
from ..backends.base import Backend
from ..errors import ThconvError, located
from ..formats.limits import check_limit
from ..formats.names import Filename
from ..formats.streams import open_output
from ..nnet3.descriptors import Descriptor
from ..nnet3.nnet import Nnet, NodeLine, as_nnet
from ..walk import Entries, Walk, Work
from .compiled.program import Program
from .graph.live import with_ivector_of_each_frame
from .graph.lower import followed_by, lower, modulus
from .graph.meanings import lacks_statistics
from .graph.nodes import INPUT, IVECTOR, OUTPUT, Graph, Node
from .graph.optimise import optimise
from .graph.recurrence import folded
from .graph.schedule import Schedule
from .limits import MAX_CONTEXT
from .live.stepper import Stepper
from .live.stream import Stream, StreamPool
from .offline.chunks import (
    LOOPED_CHUNK,
    OFFLINE_CHUNK,
    ChunkOptions,
    XvectorOptions,
    is_causal,
    looped_ivectors,
)
from .offline.ivectors import IvectorTables, OnlineIvectors
from .offline.runner import Runner
from .ops.frame_ops import Activation, ScaleOffset
from .ops.time_ops import AtTimeZero, Pool
from .ops.times import round_up
from .ops.timing import Either, Recurrence

if TYPE_CHECKING:
    from .training.torch_module import NetworkModule

_log = logging.getLogger(__name__)

_SMALL_PUSH_FRAMES = 16  # up to here a push is tuned for as a few frames, and past it as a block
_TYPICAL_STREAMS = 8


def read_network(
    rxfilename: Filename | Nnet,
    frame_subsampling_factor: int = 1,
    output_node: str = "output",
    num_threads: int = 1,
    *,
    use_priors: bool = False,
    acoustic_scale: float = 1.0,
    apply_exp: bool = False,
    backend: str = "auto",
    algorithm: str = "auto",
    use_gpu: str = "no",
    allow_tf32: bool = False,
    precision: str = "float",
) -> "Network":
    """Read a `.raw` or `.mdl` file, text or binary. The options mean what they do in `thconv compute`."""
    chosen = get_backend(backend, algorithm, use_gpu, num_threads, allow_tf32, precision=precision)
    return Network(
        as_nnet(rxfilename),
        chosen,
        frame_subsampling_factor,
        output_node,
        use_priors=use_priors,
        acoustic_scale=acoustic_scale,
        apply_exp=apply_exp,
    )


class Network:
    """Holds no state of any utterance, so it serves any number of streams, from any threads.

    `lowered` has a node for each of Kaldi's, with its own parameters. In `graph` each cycle of those is
    one scan. `optimised` is what runs.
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
        self._warn_of_missing_statistics()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one sent to another process, binds kernels of its own."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(value, Program | Runner | Stepper)
        }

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
    def program(self) -> Program:
        """`optimised`, on kernels tuned for long inputs."""
        return self.bind(self.optimised, self.schedule)

    @cached_property
    def runner(self) -> Runner:
        return Runner(self.program, self.nnet.name)

    @cached_property
    def xvector_runner(self) -> Runner:
        """Its output is at t = 0 alone."""
        ops = [node.op for node in self.optimised.values()]
        if not any(isinstance(op, Pool) for op in ops):
            _log.warning(
                f"{self.nnet.name} has no pooling layer before node {self.output_node}, so a chunk gives "
                "just its first frame's output; `thconv compute` gives all"
            )
        elif ops[-2] in (Activation("log_softmax"), Activation("softmax")):
            _log.warning(
                f"{self.nnet.name} ends in its speaker classifier. For embeddings give --output-node, "
                "such as tdnn6.affine: the recipe's extract.config names it"
            )
        return Runner(self.bind(self.optimised, self.schedule_of(self.optimised, step=0)), self.nnet.name)

    @cached_property
    def looped_runner(self) -> Runner:
        self._check_can_loop()
        return Runner(self._live_program, self.nnet.name)

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self._program_for_push)

    def schedule_of(self, graph: Graph, step: int, live: bool = False) -> Schedule:
        with located(self.nnet.name):
            return Schedule(graph, step, modulus(self.nnet, self.output_node), live)

    def bind(self, graph: Graph, schedule: Schedule, typical: tuple[int, int] | None = None) -> Program:
        with located(self.nnet.name):
            return Program.bind(graph, schedule, self.backend, self.ivector_dim, typical)

    def compute(self, feats: ArrayLike, ivector: ArrayLike | None = None) -> np.ndarray:
        """The output for a whole utterance, taken as one chunk: a row for t = 0, s, 2s, ..."""
        feats = as_float32("the features", feats)
        if feats.shape[:1] == (0,):
            return np.zeros((0, self.output_dim), np.float32)
        return self.runner.compute([self.runner.checked(feats, as_ivector(ivector))], ChunkOptions())[0]

    def compute_all(
        self,
        feats: Entries,
        *,
        ivectors: Entries | None = None,
        utt2spk: Mapping[str, str] | None = None,
        online_ivectors: Entries | None = None,
        online_ivector_period: int = 0,
        frames_per_chunk: int | None = None,
        looped: bool = False,
        strict: bool = False,
        **extra_context: int,
    ) -> Iterator[tuple[str, np.ndarray]]:
        """What `thconv compute` writes with these options, lazily, for (key, matrix) pairs or a mapping."""
        tables = IvectorTables(
            _as_mapping(ivectors), _as_mapping(utt2spk), _as_mapping(online_ivectors), online_ivector_period
        )
        return Walk(strict).results(
            feats, self.work(tables, ChunkOptions(frames_per_chunk, **extra_context), looped)
        )

    def work(self, tables: IvectorTables, options: ChunkOptions, looped: bool = False) -> Work:
        """The job of `compute_all`. It does not keep the network. The chunk size defaults to Kaldi's."""
        if looped:
            options.check_looped()
            return self.looped_runner.utterances(tables, options)
        return self.runner.utterances(
            tables, replace(options, frames_per_chunk=options.frames_per_chunk or OFFLINE_CHUNK)
        )

    def xvectors(
        self,
        feats: Entries,
        *,
        chunk_size: int = -1,
        min_chunk_size: int = 100,
        pad_input: bool = True,
        strict: bool = False,
    ) -> Iterator[tuple[str, np.ndarray]]:
        """What `thconv compute-xvector` writes, likewise."""
        work = self.xvector_runner.xvectors(XvectorOptions(chunk_size, min_chunk_size, pad_input))
        return Walk(strict).results(feats, work)

    def stream(self, ivector: ArrayLike | None = None) -> Stream:
        """Start an utterance that will arrive in pieces."""
        return Stream(self.stepper, ivector)

    def looped_stream(self, ivectors: np.ndarray | OnlineIvectors | None, options: ChunkOptions) -> Stream:
        """One whose rows are those of `compute_all(looped=True)`."""
        options.check_looped()
        self._check_can_loop()
        if isinstance(ivectors, OnlineIvectors):
            ivectors.at(0)
        return Stream(
            self.stepper, None, looped_ivectors(self.schedule, ivectors, options), options.extra_left(True)
        )

    def stream_pool(self) -> StreamPool:
        """Serve many live streams, computed together."""
        return StreamPool(self.stepper)

    def to_torch(self, *, outputs: Sequence[str] = (), allow_tf32: bool = False) -> "NetworkModule":
        """A trainable torch module that computes what `compute` does, on its own copy of the weights.

        Given `outputs`, it returns a tuple of those nodes' values instead, with no priors or scale.
        """
        from .training.torch_module import NetworkModule

        graph, parts = self.graph, []
        if outputs := [outputs] if isinstance(outputs, str) else list(outputs):
            joined = NodeLine("output-node", Descriptor("Append", tuple(map(Descriptor, outputs))))
            with located(self.nnet.name):
                parts = [lower(self.nnet, name)[OUTPUT].dim for name in outputs]
                graph = folded(lower(replace(self.nnet, nodes=self.nnet.nodes | {"(all)": joined}), "(all)"))
        schedule = self.schedule_of(graph, self.frame_subsampling_factor)
        return NetworkModule(self.nnet, graph, schedule, self.ivector_dim, allow_tf32, parts)

    def export_onnx(self, wxfilename: Filename, *, xvector: bool = False) -> None:
        """Write an ONNX model that computes what `compute` does or, with `xvector`, a chunk's vector."""
        from .export import export

        if xvector:
            self.xvector_runner.xvectors(XvectorOptions())  # for its checks
        schedule = self.xvector_runner.program.schedule if xvector else self.schedule
        with located(self.nnet.name):
            data = export(self.optimised, schedule, self.ivector_dim, {"output_node": self.output_node})
        with open_output(wxfilename) as output:
            output.write(data)

    @cached_property
    def _live(self) -> tuple[Graph, Schedule]:
        graph = with_ivector_of_each_frame(self.optimised)
        return graph, self.schedule_of(graph, self.frame_subsampling_factor, live=True)

    @cached_property
    def _live_program(self) -> Program:
        return self.bind(*self._live, (round_up(LOOPED_CHUNK, self.schedule.step), _TYPICAL_STREAMS))

    @cached_property
    def _small_program(self) -> Program:
        return self.bind(*self._live, (max(3, self.frame_subsampling_factor), _TYPICAL_STREAMS))

    def _program_for_push(self, num_frames: int) -> Program:
        """A GPU holds one copy of the weights, and so has one program."""
        is_small = num_frames <= _SMALL_PUSH_FRAMES and not self.backend.batching.budget
        return self._small_program if is_small else self._live_program

    def _check_can_loop(self) -> None:
        """Kaldi's looped rows would depend on how far each chunk happens to see."""
        graph, schedule = self._live
        if not is_causal(schedule, ChunkOptions()):
            names = ", ".join(
                dict.fromkeys(n.partition("/")[0] for n, node in graph.items() if _looks_ahead(node))
            )
            raise ThconvError(
                f"{self.nnet.name} cannot run looped, since it looks ahead where there are frames to see "
                f"({names or self.output_node}). Leave out --looped, and give --extra-right-context"
            )
        fixed = [name for name, node in graph.items() if isinstance(node.op, AtTimeZero)]
        if fixed and self.ivector_dim:
            raise ThconvError(
                f"{self.nnet.name} cannot run looped: {fixed[0]} reads features at a fixed time"
            )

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


def _looks_ahead(node: Node) -> bool:
    timing = node.op and node.op.timing
    if isinstance(timing, Recurrence):
        return timing.backward
    optional = [edge for edge in node.edges if edge.window.has_optional_frames or isinstance(timing, Either)]
    return any(edge.shift + edge.window.offsets[-1] > 0 for edge in optional) or isinstance(node.op, Pool)


def _as_mapping(table: Iterable[Any] | None) -> Mapping[str, Any] | None:
    return table if table is None or isinstance(table, Mapping) else dict(as_pairs(table))
