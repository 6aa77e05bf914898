"""The inner loops of i-vectors, against their twins in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import normal, rngs
from thconv_cli.features.solver import NativeSolver, Solver

from .test_binding import damaged


@settings(max_examples=20)
@given(rngs, st.integers(1, 40), st.integers(1, 4), st.lists(st.integers(0, 5), max_size=6))
def test_weighted_sums(isa, rng, width, rows, used):
    arguments = normal(rng, 6, rows, width), np.array(used, int), normal(rng, len(used), rows)
    ours, twins = np.ones((2, width))
    NativeSolver().add_weighted(ours, *arguments)
    Solver().add_weighted(twins, *arguments)
    np.testing.assert_allclose(ours, twins, atol=1e-5)


@settings(max_examples=20)
@given(rngs, st.integers(1, 40))
def test_conjugate_gradients(isa, rng, dim):
    factor, (target, start) = rng.standard_normal((dim, dim)), rng.standard_normal((2, dim))
    arguments = (factor @ factor.T)[np.tril_indices(dim)], dim / 4, target, start
    np.testing.assert_allclose(NativeSolver().solve(*arguments), Solver().solve(*arguments), atol=1e-8)


def test_a_start_that_is_the_solution_stays(isa):
    for solver in (NativeSolver(), Solver()):
        assert solver.solve(np.ones(3), 1, np.array([3.0, 3]), np.ones(2)).tolist() == [1, 1]


def test_damaged_arguments_are_refused_or_harmless(kernels, rng):
    calls = {
        kernels.add_weighted: (np.zeros(5), normal(rng, 3, 2, 5), np.int32([2, 0]), normal(rng, 2, 2)),
        kernels.conjugate_gradients: (np.ones(6), 1.0, np.ones((4, 3)), 15),
    }
    for function, arguments in calls.items():
        refused = 0
        for other in damaged(arguments):
            try:
                function(kernels.isas()[0], *other)
            except (ValueError, TypeError):
                refused += 1
        assert refused >= 8
    with pytest.raises(ValueError, match="outside the table"):
        NativeSolver().add_weighted(np.zeros(5), normal(rng, 3, 5), np.array([3]), normal(rng, 1))
