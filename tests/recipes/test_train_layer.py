"""recipes/train_layer.sh"""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.recipes.helpers import RUN_PL, spliced, write_data
from thconv_cli import read_object

DATA = ["my data", "my targets", "conv.config", "my exp"]


def assert_descent(feats, targets, params, num_iters, rate, momentum=0):
    """`my exp` holds the result of this gradient descent, done here in one piece."""
    x = np.vstack([np.c_[spliced(matrix), np.ones(len(matrix))] for matrix in feats.values()])
    y = np.vstack([targets[key] for key in feats]).ravel()
    now = before = np.append(params, 0.0)
    losses = []
    for _ in range(num_iters):
        error = x @ now - y
        losses.append(np.mean(error**2))
        now, before = now + momentum * (now - before) - rate * 2 * x.T @ error / len(y), now
    found = np.append(read_object("my exp/final.params"), read_object("my exp/final.bias"))
    np.testing.assert_allclose(found, now, atol=1e-5)
    np.testing.assert_allclose(np.loadtxt("my exp/loss", ndmin=2)[:, 1], losses, rtol=1e-5)


def iterations(result):
    return [int(number) for number in re.findall(rb"iteration (\d+): loss [\d.]+\n", result.stdout)]


def test_descent_goes_on_after_a_failure_and_starts_again_after_a_change(recipe, feats, targets, params):
    def train(*more, **keywords):
        options = ["--nj", 2, "--learning-rate", 0.1, "--momentum", 0.5, "--init-params", "my params"]
        return recipe("train_layer.sh", "--cmd", RUN_PL, *options, "--num-iters", 3, *more, *DATA, **keywords)

    failed = train(FAIL="train.2.2", status=1)
    assert iterations(failed) == [1] and "my exp/log/train.2.2.log" in failed.error
    assert not Path("my exp/final.params").exists()
    assert iterations(train()) == [2, 3]
    assert re.findall(r"JOB=\S+", Path("calls").read_text()) == ["JOB=1:2", "JOB=1:2", "JOB=2:2", "JOB=1:2"]
    assert_descent(feats, targets, params, 3, rate=0.1, momentum=0.5)

    assert iterations(train("--num-iters", 2)) == []
    assert_descent(feats, targets, params, 2, rate=0.1, momentum=0.5)
    assert iterations(train("--stage", 3)) == [3]

    for change in (["--nj", 1], ["--learning-rate", 0.2], ["--edges", "zero"]):
        assert "has not been done" in train("--stage", 2, *change, status=1).error
    assert "zeros" in train("--edges", "zeros", status=1).stderr
    assert iterations(train()) == []
    assert_descent(feats, targets, params, 3, rate=0.1, momentum=0.5)
    targets["utt4"] += 1
    write_data("my targets", targets)
    assert iterations(train("--num-iters", 1)) == [1]
    assert_descent(feats, targets, params, 1, rate=0.1)


def test_the_default_learning_rate_suits_the_scale_of_the_features(recipe, feats, targets, params):
    write_data("my data", {key: 100 * x + 500 for key, x in feats.items()})
    recipe("train_layer.sh", "--nj", 1, "--num-iters", 2, "--train-bias", "false", *DATA)
    first, second = np.loadtxt("my exp/loss")[:, 1]
    assert second < first / 2 and not Path("my exp/final.bias").exists()


def test_the_totals_of_a_sum_are_exact(thconv, workdir):
    totals = thconv("sum", "--totals=-", "ark:-", "ark:out", stdin=b"a [ 4097 1 ]\nb [ 0.5 ]").stdout
    assert totals == b"16785410.25 3\n"


def test_divergence_is_a_fault(recipe, targets, params):
    assert "diverges" in recipe("train_layer.sh", "--nj", 1, "--learning-rate", "1e6", *DATA, status=1).error
    assert not Path("my exp/final.params").exists()


@pytest.mark.parametrize(
    ("target", "causes"),
    [
        (None, ["no entry", "utt3", "log/split.log"]),
        (np.ones((2, 1)), ["a 2 x 1 matrix", "utt3", "log/train.1.1.log"]),
        (np.full((25, 1), np.nan), ["not finite"]),
    ],
)
def test_a_bad_target(recipe, targets, params, target, causes):
    del targets["utt3"]
    write_data("my targets", targets if target is None else targets | {"utt3": target})
    result = recipe("train_layer.sh", "--nj", 1, "--learning-rate", 0.1, *DATA, status=1)
    assert all(cause in result.stderr for cause in causes), result.stderr
    assert not Path("my exp/final.params").exists() and not Path("my exp/iters/1").exists()
