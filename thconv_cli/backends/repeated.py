"""A function that is called again and again on arrays of the same shapes. A backend may replay it."""

from collections.abc import Callable, Sequence

from .array_ops import Array, ArrayOps


class Repeated:
    """The plain way, and the twin of the others: it calls the function each time."""

    def __init__(self, ops: ArrayOps, function: Callable[..., Sequence[Array]]) -> None:
        self.ops = ops
        self.function = function

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        return self.function(*arrays)

    def scan(self, history: Array, inputs: Sequence[Array], width: int, backward: bool) -> Array:
        """Run a recurrence along the first axis, and join its results.

        A step takes the latest results, as many as `history` holds, and `width` frames of each input.
        """
        num_frames = len(inputs[0])
        if spare := -num_frames % width:
            zeros = [self.ops.zeros((spare, *x.shape[1:])) for x in inputs]
            inputs = [
                self.ops.concat([z, x] if backward else [x, z], 0) for x, z in zip(inputs, zeros, strict=True)
            ]
        results = self._steps(history, [x.reshape(-1, width, *x.shape[1:]) for x in inputs], backward)
        return results[spare:] if backward else results[:num_frames]

    def _steps(self, history: Array, inputs: Sequence[Array], backward: bool) -> Array:
        results, order = [], -1 if backward else 1
        for frames in list(zip(*inputs, strict=True))[::order]:
            (result,) = self.function(history, *frames)
            results.append(result)
            older = history[: len(history) - len(result)] if backward else history[len(result) :]
            history = self.ops.concat([older, result][::order], 0) if len(older) else result
        return self.ops.concat(results[::order], 0)
