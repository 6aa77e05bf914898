"""A model, ready to run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_float32, as_ivector, as_pairs
from ..backends import get_backend
from ..errors import located
from ..formats.names import Filename
from ..formats.streams import open_output
from ..nnet3.descriptors import Descriptor
from ..nnet3.nnet import Nnet, NodeLine, as_nnet
from ..walk import Entries, Walk
from .compiled.model import Model
from .graph.lower import lower
from .graph.nodes import OUTPUT
from .graph.recurrence import folded
from .job.checks import check_gives_xvectors
from .job.ivectors import IvectorTables
from .job.job import Job
from .live.stepper import Stepper
from .live.streams import Stream, StreamPool, Streams
from .offline.chunks import ChunkOptions, XvectorOptions, cutting_of

if TYPE_CHECKING:
    from .training.torch_module import NetworkModule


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


class Network(Model):
    """Holds no state of any utterance, so it serves any number of streams, from any threads."""

    def compute(self, feats: ArrayLike, ivector: ArrayLike | None = None) -> np.ndarray:
        """The output for a whole utterance, taken as one chunk: a row for t = 0, s, 2s, ..."""
        feats = as_float32("the features", feats)
        if feats.shape[:1] == (0,):
            return np.zeros((0, self.output_dim), np.float32)
        return self._whole.compute([self._whole.checked(feats, as_ivector(ivector))])[0]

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
        job = Job(self, cutting_of(looped, frames_per_chunk, **extra_context))
        return Walk(strict).results(feats, job.work(tables))

    def xvectors(
        self,
        feats: Entries,
        *,
        chunk_size: int = -1,
        min_chunk_size: int = 100,
        pad_input: bool = True,
        strict: bool = False,
    ) -> Iterator[tuple[str, np.ndarray]]:
        """What `thconv compute-xvector` writes with these options, lazily."""
        job = Job(self, XvectorOptions(chunk_size, min_chunk_size, pad_input))
        return Walk(strict).results(feats, job.work())

    def stream(self, ivector: ArrayLike | None = None) -> Stream:
        """Start an utterance that will arrive in pieces."""
        return Stream(self.streams(), ivector)

    def stream_pool(self) -> StreamPool:
        """Serve many live streams, computed together."""
        return StreamPool(self.streams())

    def streams(self, extra_left: int = 0) -> Streams:
        """What streams and pools are made of."""
        return Streams(self._stepper, self.inputs, extra_left)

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
            check_gives_xvectors(self)
        schedule = self.xvector_schedule if xvector else self.schedule
        with located(self.nnet.name):
            data = export(self.optimised, schedule, self.ivector_dim, {"output_node": self.output_node})
        with open_output(wxfilename) as output:
            output.write(data)

    @cached_property
    def _whole(self) -> Job:
        return Job(self, ChunkOptions())

    @cached_property
    def _stepper(self) -> Stepper:
        """Its weights are packed at once, so that no push waits for that, and forked workers share them."""
        program = self.step_program(*self.live)
        for kernel in self.weights.kernels:
            kernel.pack()
        return Stepper(program, self.backend)


def _as_mapping(table: Iterable[Any] | None) -> Mapping[str, Any] | None:
    return table if table is None or isinstance(table, Mapping) else dict(as_pairs(table))
