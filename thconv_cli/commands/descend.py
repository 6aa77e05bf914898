"""thconv descend"""

from pathlib import Path

import click
import numpy as np

from ..errors import ThconvError
from ..formats.tokens import load_array, save_array
from .common.logs import log
from .common.options import INPUT, NUMBER, command, flag


@command(example="thconv descend --learning-rate=0.01 3 exp/iters exp/jobs/1 exp/jobs/2")
@click.option("--learning-rate", type=NUMBER, help="The step for a unit of gradient.")
@click.option(
    "--power", type=INPUT, help="Pick a stable learning rate from this file, `sum --totals` of the features."
)
@click.option("--momentum", type=NUMBER, default=0.0, help="The share of the last step to add to this one.")
@flag("--train-bias", default=True, help="If false, the bias stays as it is.")
@click.argument("step", metavar="N", type=click.IntRange(min=1))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True)
def main(
    learning_rate: float | None,
    power: str | None,
    momentum: float,
    train_bias: bool,
    step: int,
    folder: Path,
    jobs: tuple[str, ...],
) -> None:
    """Take step N of gradient descent on a layer's mean squared error, for train_layer.sh.

    DIR/N-1 holds `params` and `bias`. JOB.totals is `sum --totals` of a job's errors, and JOB.params and
    JOB.bias are what `backward` made of them. The new weights and the loss before the step go to DIR/next,
    which becomes DIR/N when it is whole.
    """
    now, before, new = folder / str(step - 1), folder / str(max(step - 2, 0)), folder / "next"
    if learning_rate is None:
        if power is None:
            raise click.UsageError("give --learning-rate or --power")
        learning_rate = _stable_rate(power, *load_array(now / "params").shape)
    squares, count = np.sum([_pair(f"{job}.totals") for job in jobs], axis=0)
    loss = squares / count
    if not np.isfinite(loss):
        raise ThconvError(f"the loss is not finite in iteration {step}: lower the rate, or look for NaN")
    if step > 1:
        first, last = _pair(folder / "1/loss")[1], _pair(now / "loss")[1]
        if loss >= 1e6 * first + 1:
            raise ThconvError(f"training diverges: lower --learning-rate from {learning_rate:.3g}")
        if loss > first >= last:
            log.warning(f"the loss has risen: lower --momentum, or --learning-rate from {learning_rate:.3g}")

    new.mkdir(exist_ok=True)
    for kind in ("params", "bias"):
        weights = _load(now / kind)
        if kind == "params" or train_bias:
            gradient = 2 / count * sum(_load(f"{job}.{kind}") for job in jobs)
            weights += momentum * (weights - _load(before / kind)) - learning_rate * gradient
        if not np.isfinite(weights := weights.astype(np.float32)).all():
            raise ThconvError(f"training diverges: the new {kind} would not be finite")
        save_array(weights, new / kind)
    (new / "loss").write_text(f"{step} {loss:.9g}\n")
    new.rename(folder / str(step))
    if step == 1:
        click.echo(f"learning rate {learning_rate:.9g}")
    click.echo(f"iteration {step}: loss {loss:.9g}")


def _stable_rate(power: str, num_filters: int, fan_in: int) -> float:
    """The trace of the loss's Hessian for one filter bounds the curvature: its inverse is a stable step."""
    squares, count = _pair(power)
    if not np.isfinite(squares):
        raise ThconvError("the features hold a NaN or an infinity; 'thconv copy-feats --strict' finds it")
    return num_filters / (2 * (fan_in * squares / count + 1))


def _pair(name: str | Path) -> np.ndarray:
    try:
        return np.array(Path(name).read_bytes().split(), float).reshape(2)
    except ValueError:
        raise ThconvError(f"{name} should hold two numbers") from None


def _load(name: str | Path) -> np.ndarray:
    return load_array(name, "matrix or vector").astype(np.float64)
