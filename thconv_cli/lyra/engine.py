"""What runs a stack. An engine holds weights; an utterance's history is a state that the caller keeps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .number_formats import to_fixed16
from .stack import Stack

State: TypeAlias = Any  # each engine's own


class Engine(ABC):
    stack: Stack

    @abstractmethod
    def start(self) -> State:
        """The state before an utterance's first frame."""

    @abstractmethod
    def push(self, state: State, feats: np.ndarray, seconds: np.ndarray | None = None) -> np.ndarray:
        """Eight new rows for each row of `feats`, a contiguous float32 matrix, moving `state` past them.

        Given `seconds`, a float32 for each layer, adds to it the time that the layer took.
        """

    def compute_all(self, utterances: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each from a fresh state."""
        return [self.push(self.start(), feats) for feats in utterances]


def warm_history(stack: Stack) -> list[np.ndarray]:
    """Each layer's inputs before the first frame, oldest first: (spec.history, input_dim).

    They are zeros, but for one frame of silence just before the features.
    """
    history = [np.zeros((layer.spec.history, layer.input_dim), np.float32) for layer in stack.layers]
    fixed = stack.precision == "fixed16"
    history[0][-1] = to_fixed16(stack.silence_value, stack.input_scale) if fixed else stack.silence_value
    return history
