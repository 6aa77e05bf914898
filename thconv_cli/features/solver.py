"""The inner loops of online i-vectors: in NumPy, and on the C kernels where those were built.

Kaldi's 15 steps of conjugate gradients do not converge, and they amplify rounding. So the bits of a row must
not depend on the rows that are computed with it, as they would in a matrix product by BLAS.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..backends.isa import available_isas, choose_isa

_STEPS = 15
_PANEL = 16  # THC_PANEL of kernels/ivector.h


class Affine(NamedTuple):
    matrix: np.ndarray  # its last row is the offset, and its columns are padded with zeros
    width: int

    @classmethod
    def of(cls, matrix: np.ndarray, offset: np.ndarray) -> "Affine":
        padded = np.pad(np.vstack([matrix, offset]), ((0, 0), (0, -len(offset) % _PANEL)))
        return cls(np.ascontiguousarray(padded, np.float32), len(offset))


class Terms(NamedTuple):
    """What turns frames into i-vectors. features/extractor.py says what G, K and I are."""

    linear: np.ndarray  # (G, K, I): SigmaInv M
    quadratic: np.ndarray  # for each Gaussian, the lower triangle of M' SigmaInv M by rows
    num_gaussians: int
    projected_dim: int
    dim: int
    num_selected: int  # Gaussians for each frame
    prior_offset: float
    max_count: float
    steps: int = _STEPS

    def no_stats(self) -> np.ndarray:
        """A speaker's statistics are one vector: the two terms, the count, and the last i-vector."""
        return np.zeros(self.quadratic.shape[1] + 2 * self.dim + 1)


class Evidence(NamedTuple):
    """Each has a row for each frame."""

    gaussians: np.ndarray  # int32: the numbers of the likeliest
    posteriors: np.ndarray  # of those
    projected: np.ndarray


class Solver:
    """The plain way, and the twin of the other."""

    def multiply(self, values: np.ndarray, starts: np.ndarray, affine: Affine) -> np.ndarray:
        """A row for each start: the map of the window that begins there in the flat `values`."""
        matrix = affine.matrix[:, : affine.width]
        windows = sliding_window_view(values.ravel(), len(matrix) - 1)[starts]
        return (windows[:, None] @ matrix[:-1])[:, 0] + matrix[-1]

    def rank(self, rows: np.ndarray, affine: Affine, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For the map of each row: the columns of its `count` largest values in order, and those values."""
        mapped = self.multiply(rows, np.arange(len(rows)) * rows.shape[1], affine)
        columns, values = np.empty((len(rows), count), np.int32), np.empty((len(rows), count), np.float32)
        for place in range(count):
            columns[:, place] = mapped.argmax(1)
            largest = np.arange(len(rows)), columns[:, place]
            values[:, place], mapped[largest] = mapped[largest], -np.inf
        return columns, values

    def adapt(self, terms: Terms, evidence: Evidence, ends: np.ndarray, stats: np.ndarray) -> np.ndarray:
        """An i-vector for each end, after the frames before that end have been added to `stats`."""
        quadratic, linear, count, ivector = np.split(stats, [-2 * terms.dim - 1, -terms.dim - 1, -terms.dim])
        rows, prior = (
            np.empty((len(ends), terms.dim), np.float32),
            terms.prior_offset * np.eye(1, terms.dim)[0],
        )
        for row, begin, end in zip(rows, [0, *ends], ends, strict=False):
            gaussians, posteriors, projected = (part[begin:end] for part in evidence)
            times, ranks = np.nonzero(posteriors)
            used, places = np.unique(gaussians[times, ranks], return_inverse=True)
            shares = np.zeros((len(used), end - begin), np.float32)
            shares[places, times] = posteriors[times, ranks]
            count += shares.sum(dtype=float)
            quadratic += shares.sum(1) @ terms.quadratic[used]
            linear += (shares @ projected).ravel() @ terms.linear[used].reshape(-1, terms.dim)
            if count > 0:
                scale = max(1, count[0] / terms.max_count) if terms.max_count else 1
                matrix = _symmetric(quadratic, terms.dim) + scale * np.eye(terms.dim)
                ivector[:] = _descend(matrix, linear + scale * prior, ivector + prior, terms.steps) - prior
            row[:] = ivector
        return rows


class NativeSolver(Solver):
    def __init__(self) -> None:
        from ..backends import _kernels

        self._kernels, self._isa = _kernels, choose_isa()

    def multiply(self, values: np.ndarray, starts: np.ndarray, affine: Affine) -> np.ndarray:
        result = np.empty((len(starts), affine.width), np.float32)
        self._kernels.multiply_windows(self._isa, values, starts.astype(np.int32), affine, result)
        return result

    def rank(self, rows: np.ndarray, affine: Affine, count: int) -> tuple[np.ndarray, np.ndarray]:
        starts = np.arange(len(rows), dtype=np.int32) * rows.shape[1]
        columns, values = np.empty((len(rows), count), np.int32), np.empty((len(rows), count), np.float32)
        self._kernels.rank_windows(self._isa, rows, starts, affine, count, columns, values)
        return columns, values

    def adapt(self, terms: Terms, evidence: Evidence, ends: np.ndarray, stats: np.ndarray) -> np.ndarray:
        rows = np.empty((len(ends), terms.dim), np.float32)
        self._kernels.adapt_ivector(self._isa, terms, evidence, ends.astype(np.int32), stats, rows)
        return rows


def fastest_solver() -> Solver:
    return NativeSolver() if available_isas() else Solver()


def _symmetric(lower: np.ndarray, dim: int) -> np.ndarray:
    matrix, places = np.empty((dim, dim)), np.tri(dim, dtype=bool)
    matrix[places] = matrix.T[places] = lower
    return matrix


def _descend(matrix: np.ndarray, target: np.ndarray, start: np.ndarray, steps: int) -> np.ndarray:
    """Conjugate gradients."""
    residual = target - matrix.dot(start)
    solution, direction, size = start, residual, residual.dot(residual)
    for _ in range(steps):
        if size < 1e-200:
            break
        change = matrix.dot(direction)
        step = size / direction.dot(change)
        solution, residual = solution + step * direction, residual - step * change
        size, previous = residual.dot(residual), size
        direction = residual + size / previous * direction
    return solution
