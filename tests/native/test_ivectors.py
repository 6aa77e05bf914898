"""The inner loops of i-vectors, against their twins in NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.strategies import normal, rngs
from thconv_cli.features.solver import Affine, Evidence, NativeSolver, Solver, Terms, fastest_solver

from .test_binding import damaged


def any_terms(rng, dim, projected_dim=3, max_count=0.0):
    means = normal(rng, 7, projected_dim, dim)
    quadratic = np.array([(mean.T @ mean)[np.tril_indices(dim)] for mean in means])
    return Terms(means, quadratic, 7, projected_dim, dim, 2, 3.0, max_count)


def any_evidence(rng, terms, num_frames):
    gaussians = np.int32([rng.permutation(7)[:2] for _ in range(num_frames)])
    posteriors = np.maximum(0.05 * normal(rng, num_frames, 2), 0)
    return Evidence(gaussians, posteriors, normal(rng, num_frames, terms.projected_dim))


def test_the_kernels_are_taken():
    assert type(fastest_solver()) is NativeSolver


@settings(max_examples=30)
@given(rngs, st.integers(1, 20), st.integers(1, 140), st.integers(0, 14))
def test_products_of_windows(isa, rng, depth, width, num_rows):
    matrix, offset, values = normal(rng, depth, width), normal(rng, width), normal(rng, 30)
    starts, affine = rng.integers(0, 31 - depth, num_rows), Affine.of(matrix, offset)
    expected = values[starts[:, None] + np.arange(depth)].astype(float) @ matrix + offset
    for solver in NativeSolver(), Solver():
        np.testing.assert_allclose(rows := solver.multiply(values, starts, affine), expected, atol=1e-5)
        for number in range(num_rows):
            assert np.array_equal(solver.multiply(values, starts[[number]], affine)[0], rows[number])


@settings(max_examples=30)
@given(rngs, st.integers(1, 70), st.integers(1, 6), st.sampled_from([1, 2, 47, 48, 49, 100]))
def test_ranking(isa, rng, width, count, num_rows):
    """Small whole numbers give exact products, and many ties."""
    matrix, offset, rows = (
        np.round(2 * normal(rng, *shape)) for shape in ((3, width), [width], (num_rows, 3))
    )
    mapped = rows @ matrix + offset
    order = np.argsort(-mapped, 1, "stable")[:, :count]
    for solver in NativeSolver(), Solver():
        columns, values = solver.rank(rows, Affine.of(matrix, offset), min(count, width))
        np.testing.assert_array_equal(columns, order)
        np.testing.assert_array_equal(values, np.take_along_axis(mapped, order, 1))


@settings(max_examples=30)
@given(rngs, st.integers(1, 40), st.integers(1, 5), st.sampled_from([0, 0.1]), st.lists(st.integers(0, 20)))
def test_adaptation(isa, rng, dim, projected_dim, max_count, ends):
    terms = any_terms(rng, dim, projected_dim, max_count)
    arguments = terms, any_evidence(rng, terms, 20), np.array(sorted(ends), int)
    ours, twins = terms.no_stats(), terms.no_stats()
    rows = NativeSolver().adapt(*arguments, ours)
    np.testing.assert_allclose(rows, Solver().adapt(*arguments, twins), atol=2e-5)
    np.testing.assert_allclose(ours, twins, atol=2e-5)


def test_a_start_that_is_the_solution_stays(isa, rng):
    terms = any_terms(rng, 2)
    for solver in NativeSolver(), Solver():
        stats = np.array([1, 1, 1, 3.5, 4, 1, 0, 0.5])  # with the prior: [[2, 1], [1, 2]] [3, 0.5] = [6.5, 4]
        assert solver.adapt(terms, any_evidence(rng, terms, 1), np.array([0]), stats).tolist() == [[0, 0.5]]


def test_damaged_arguments_are_refused_or_harmless(kernels, rng):
    terms, affine = any_terms(rng, 3), Affine.of(normal(rng, 4, 3), normal(rng, 3))
    evidence, ends = any_evidence(rng, terms, 4), np.int32([1, 4])
    factors = normal(rng, 9), np.int32([5, 0]), tuple(affine)
    calls = {
        kernels.multiply_windows: (*factors, normal(rng, 2, 3)),
        kernels.rank_windows: (*factors, 2, np.zeros((2, 2), np.int32), normal(rng, 2, 2)),
        kernels.adapt_ivector: (tuple(terms), tuple(evidence), ends, terms.no_stats(), normal(rng, 2, 3)),
    }
    for function, arguments in calls.items():
        refused = 0
        for other in damaged(arguments):
            try:
                function(kernels.isas()[0], *other)
            except (ValueError, TypeError):
                refused += 1
        assert refused >= 20
    with pytest.raises(ValueError, match="outside the values"):
        kernels.multiply_windows(kernels.isas()[0], normal(rng, 9), np.int32([6]), affine, normal(rng, 1, 3))
    with pytest.raises(ValueError, match="outside the tables"):
        NativeSolver().adapt(
            terms, evidence._replace(gaussians=evidence.gaussians + 7), ends, terms.no_stats()
        )
