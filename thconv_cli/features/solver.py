"""The two inner loops of online i-vectors: in NumPy, and on the C kernels where those were built."""

import numpy as np

from ..backends.isa import available_isas, choose_isa

_STEPS = 15


class Solver:
    """The plain way, and the twin of the other."""

    def add_weighted(
        self, total: np.ndarray, table: np.ndarray, used: np.ndarray, weights: np.ndarray
    ) -> None:
        """Add the rows of `table[used]` to `total`, each times its weight."""
        total += weights.ravel() @ table[used].reshape(-1, len(total))

    def solve(self, lower: np.ndarray, diagonal: float, target: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Kaldi's steps of conjugate gradients. The matrix has this lower triangle, plus a `diagonal`."""
        matrix, places = np.empty((len(start), len(start))), np.tri(len(start), dtype=bool)
        matrix[places] = matrix.T[places] = lower
        matrix.ravel()[:: len(matrix) + 1] += diagonal
        residual = target - matrix.dot(start)
        solution, direction, size = start, residual, residual.dot(residual)
        for _ in range(_STEPS):
            if size < 1e-200:
                break
            change = matrix.dot(direction)
            step = size / direction.dot(change)
            solution, residual = solution + step * direction, residual - step * change
            size, previous = residual.dot(residual), size
            direction = residual + size / previous * direction
        return solution


class NativeSolver(Solver):
    def __init__(self) -> None:
        from ..backends import _kernels

        self._kernels, self._isa = _kernels, choose_isa()

    def add_weighted(
        self, total: np.ndarray, table: np.ndarray, used: np.ndarray, weights: np.ndarray
    ) -> None:
        self._kernels.add_weighted(self._isa, total, table, used.astype(np.int32), weights)

    def solve(self, lower: np.ndarray, diagonal: float, target: np.ndarray, start: np.ndarray) -> np.ndarray:
        vectors = np.array([start, target, target, target])
        self._kernels.conjugate_gradients(self._isa, lower, diagonal, vectors, _STEPS)
        return vectors[0]


def fastest_solver() -> Solver:
    return NativeSolver() if available_isas() else Solver()
