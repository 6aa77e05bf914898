"""thconv condition: Lyra's conditioning stack over a table of features."""

import click

from ..lyra.architecture import DEFAULT_PREFIX, SILENCE_VALUE, VECTORS_PER_FRAME
from ..lyra.conditioning import Conditioning
from ..walk import Work
from .common.logs import log
from .common.loop import map_table
from .common.lyra_options import number_format_options
from .common.options import (
    INPUT,
    NUMBER,
    OUTPUT,
    BackendOptions,
    command,
    compute_options,
    flag,
    strict_option,
)
from .common.streaming import stream_table


@command(
    example="""
        thconv condition --precision=fixed16 wavegru scp:feats.scp ark:conditioning.ark
        thconv copy-feats --split=1 scp:feats.scp ark:- | thconv condition --streaming wavegru ark:- ark,t:-
    """
)
@click.option("--prefix", default=DEFAULT_PREFIX, help="How the names of the model's files begin.")
@click.option(
    "--silence-value",
    type=NUMBER,
    default=SILENCE_VALUE,
    help="The value that fills the frame before each utterance.",
)
@flag("--streaming", help="Take entries with one key as pieces of an utterance, and answer each at once.")
@strict_option
@number_format_options
@compute_options
@click.argument("model_dir", metavar="MODEL-DIR")
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    prefix: str,
    precision: str,
    silence_value: float,
    exponent_bits: list[int] | None,
    streaming: bool,
    strict: bool,
    options: BackendOptions,
    model_dir: str,
    rspecifier: str,
    wspecifier: str,
) -> None:
    """Run Lyra's conditioning stack over a table of features. Each frame gives eight rows.

    MODEL-DIR holds the nine layers in the files of Lyra v0.0.2, such as lyra_16khz_conv1d_bias.raw.gz.
    """
    stack = Conditioning.load(
        model_dir, prefix, precision, exponent_bits, silence_value=silence_value, strict=strict, **options
    )
    log.info(
        f"Running on {stack.backend.description} in {precision}; "
        f"{stack.input_dim} features in, {stack.output_dim} columns out"
    )
    if streaming:
        stream_table(rspecifier, wspecifier, lambda key: stack.stream(), strict=strict)
    else:
        values_a_frame = VECTORS_PER_FRAME * stack.output_dim
        work = Work(stack.backend.batching, lambda key, feats: feats, stack.compute_all, values_a_frame)
        map_table(rspecifier, wspecifier, work, strict=strict)
