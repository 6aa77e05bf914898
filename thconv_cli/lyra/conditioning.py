"""Lyra's CausalConvolutionalConditioning: whole utterances, streams, and the decoder's packet window."""

import logging
import math
from collections import deque
from collections.abc import Iterable
from importlib import import_module
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import as_count, as_float32, as_real
from ..backends import get_backend
from ..errors import Message, Option, ThconvError
from ..formats.limits import MAX_ELEMENTS, check_limit
from .architecture import DEFAULT_PREFIX, LAYERS, SILENCE_VALUE, VECTORS_PER_FRAME
from .engine import Engine
from .files import Folder
from .number_formats import INT16_MAX, ExponentBitsLike
from .stack import Stack, build_stack
from .weights import ConditioningWeights

# By backend. Each is imported only when it is chosen, since the first needs the C extension.
_ENGINES = {
    "native": (".native_engine", "NativeEngine"),
    "torch": (".dense_engine", "DenseEngine"),
    "numpy": (".numpy_engine", "NumpyEngine"),
}

_log = logging.getLogger(__name__)


class _Features:
    """Turns what a caller gives into the matrix that an engine takes."""

    def __init__(self, stack: Stack, strict: bool) -> None:
        self._stack, self._strict = stack, strict
        self._limit = (INT16_MAX + 1) / stack.input_scale if stack.precision == "fixed16" else None
        self._has_warned = False
        self._check_range("the silence value is", stack.silence_value)

    def __call__(self, frames: ArrayLike, may_be_one_frame: bool = False) -> np.ndarray:
        feats, num_features = as_float32("the features", frames), self._stack.layers[0].input_dim
        if feats.shape[:1] == (0,):
            return feats.reshape(0, num_features)
        if may_be_one_frame and feats.ndim == 1:
            feats = feats[None]
        if feats.ndim != 2:
            raise ThconvError(f"the features have shape {feats.shape}, but must be a matrix, one row a frame")
        if feats.shape[1] != num_features:
            raise ThconvError(f"the features have {feats.shape[1]} columns, but conv1d takes {num_features}")
        num_values = len(feats) * VECTORS_PER_FRAME * self._stack.layers[-1].output_dim
        check_limit("the result, in values,", num_values, MAX_ELEMENTS)
        if self._limit:
            highest, lowest = feats.item(feats.argmax()), feats.item(feats.argmin())  # the quickest searches
            if math.isnan(highest):
                raise ThconvError("the features hold a NaN, which fixed16 cannot represent")
            self._check_range("the features reach", highest if highest >= -lowest else lowest)
        return np.ascontiguousarray(feats) if feats.flags.aligned else feats.copy()

    def _check_range(self, what: str, value: float) -> None:
        """Lyra saturates, so its bits are still given. But its own features never leave the range."""
        if self._limit is None or abs(value) <= self._limit or self._has_warned:
            return
        fault = ThconvError(
            f"{what} {value:g}, and fixed16 clips what lies outside -{self._limit:g} to {self._limit:g}",
            advice=f"use Lyra's scale, ln(max(v, 500)) / 10, or give {Option('precision', 'float')}",
        )
        if self._strict:
            raise fault
        self._has_warned = True
        _log.warning(Message(fault.text))


class ConditioningStream:
    """One utterance, given a piece at a time. The stack is causal, so no output waits for a later frame."""

    def __init__(self, engine: Engine, features: _Features) -> None:
        self._engine, self._features = engine, features
        self._state = engine.start()
        self._finished = False

    def push(self, frames: ArrayLike) -> np.ndarray:
        """Take one frame or a matrix of any number, and return eight rows for each."""
        return self._engine.push(self._state, self._checked(frames))

    def finish(self) -> np.ndarray:
        """End the utterance. As for a network's stream it returns the rows still owed: here, none."""
        rows = self.push([])
        self._finished = True
        return rows

    def profile(self, frames: ArrayLike) -> dict[str, float]:
        """Push `frames`, and give the seconds that each layer took in place of the result."""
        seconds = np.zeros(len(LAYERS), np.float32)
        self._engine.push(self._state, self._checked(frames), seconds)
        return {spec.name: float(taken) for spec, taken in zip(LAYERS, seconds, strict=True)}

    def _checked(self, frames: ArrayLike) -> np.ndarray:
        if self._finished:
            raise ThconvError("this stream has finished; start another for the next utterance")
        return self._features(frames, may_be_one_frame=True)


class Conditioning:
    """Turns each frame of features into the eight vectors that condition Lyra's sample generator.

    `compute` and `stream` serve whole utterances and pipes. `precompute`, `at_step` and `num_samples` are
    Lyra's own interface, a window on the newest `frames_per_packet` frames. None disturbs another's state.
    With `strict`, features that fixed16 would clip are a fault.
    """

    def __init__(
        self,
        weights: ConditioningWeights,
        *,
        precision: str = "float",
        exponent_bits: ExponentBitsLike = None,
        samples_per_hop: int = 640,
        frames_per_packet: int = 1,
        silence_value: float = SILENCE_VALUE,
        num_threads: int = 1,
        backend: str = "auto",
        algorithm: str = "auto",
        use_gpu: str = "no",
        allow_tf32: bool = False,
        strict: bool = False,
    ) -> None:
        self.samples_per_hop = as_count("samples_per_hop", samples_per_hop)
        self.frames_per_packet = as_count("frames_per_packet", frames_per_packet)
        num_threads = as_count("num_threads", num_threads)
        if samples_per_hop % VECTORS_PER_FRAME:
            raise ThconvError(
                f"samples_per_hop is {samples_per_hop}, but must be a multiple of {VECTORS_PER_FRAME}, "
                "the number of vectors that share a hop"
            )
        if num_threads > weights.num_cond_hiddens:
            raise ThconvError(
                f"num_threads is {num_threads}, but must be at most {weights.num_cond_hiddens}, "
                "the number of conditioning hiddens"
            )
        self.weights = weights
        self.precision = precision
        cpu_only = "fixed16" if precision == "fixed16" else ""
        self.backend = get_backend(backend, algorithm, use_gpu, num_threads, allow_tf32, cpu_only=cpu_only)
        stack = build_stack(weights, precision, exponent_bits, silence_value)
        self._features = _Features(stack, strict)
        module, engine = _ENGINES[self.backend.name]
        self._engine: Engine = getattr(import_module(module, __package__), engine)(stack, self.backend)
        self.reset()

    @classmethod
    def load(
        cls,
        folder: Folder,
        prefix: str = DEFAULT_PREFIX,
        precision: str = "float",
        exponent_bits: ExponentBitsLike = None,
        samples_per_hop: int = 640,
        frames_per_packet: int = 1,
        silence_value: float = SILENCE_VALUE,
        num_threads: int = 1,
        **options: Any,
    ) -> Self:
        """The stack in Lyra's files, folder/PREFIX_*.raw.gz. The options are the constructor's."""
        weights = ConditioningWeights.read(folder, prefix, fixed16=precision == "fixed16")
        return cls(
            weights,
            precision=precision,
            exponent_bits=exponent_bits,
            samples_per_hop=samples_per_hop,
            frames_per_packet=frames_per_packet,
            silence_value=silence_value,
            num_threads=num_threads,
            **options,
        )

    @property
    def input_dim(self) -> int:
        return self.weights.num_features

    @property
    def output_dim(self) -> int:
        return 3 * self.weights.num_hiddens

    def stream(self) -> ConditioningStream:
        """A new utterance, warmed up with the silence value."""
        return ConditioningStream(self._engine, self._features)

    def compute(self, feats: ArrayLike) -> np.ndarray:
        """A whole utterance from a fresh state: (frames, input_dim) gives (8 * frames, output_dim)."""
        return self._engine.push(self._engine.start(), self._features(feats))

    def compute_all(self, utterances: Iterable[ArrayLike]) -> list[np.ndarray]:
        """`compute` for each utterance. On a GPU they run side by side."""
        return self._engine.compute_all([self._features(feats) for feats in utterances])

    def reset(self) -> None:
        """Empty the window and forget every frame that `precompute` was given."""
        self._stream = self.stream()
        self._window: deque[np.ndarray] = deque(maxlen=self.frames_per_packet)

    def precompute(self, frame: ArrayLike) -> None:
        """Put one frame's vectors at the end of the window. A full window first drops its oldest frame."""
        values = as_real("the frame", frame)
        if values.size != self.input_dim or values.size not in (1, *values.shape):
            raise ThconvError(
                f"precompute takes one frame of {self.input_dim} features, not shape {values.shape}"
            )
        self._window.append(self._stream.push(values.reshape(1, -1)))

    @property
    def num_samples(self) -> int:
        """How many samples the frames in the window cover."""
        return len(self._window) * self.samples_per_hop

    def at_step(self, step: int) -> np.ndarray:
        """A copy of the vector for sample `step`, counted modulo a packet; zeros where no frame is yet."""
        if not isinstance(step, Integral) or step < 0:
            raise ThconvError(f"the step is {step!r}, but must be a whole number that is not negative")
        hop, sample = divmod(int(step), self.samples_per_hop)
        frame = hop % self.frames_per_packet
        if frame >= len(self._window):
            return np.zeros(self.output_dim, np.float32)
        return self._window[frame][sample * VECTORS_PER_FRAME // self.samples_per_hop].copy()
