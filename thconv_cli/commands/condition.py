"""thconv condition: Lyra's conditioning stack over a table of features."""

import click

from ..lyra.architecture import DEFAULT_PREFIX, LAYERS, SILENCE_VALUE, VECTORS_PER_FRAME
from ..lyra.conditioning import Conditioning
from ..lyra.files import stored_exponent_bits
from ..lyra.number_formats import exponent_bits_by_layer
from ..walk import Work
from .common.logs import log
from .common.loop import map_table
from .common.lyra_options import exponent_bits_option, precision_option
from .common.options import (
    INPUT,
    NUMBER,
    OUTPUT,
    ComputeOptions,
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
@precision_option
@click.option(
    "--silence-value", type=NUMBER, default=SILENCE_VALUE, help="Fills the frame before each utterance."
)
@exponent_bits_option
@flag("--streaming", help="Take entries with one key as pieces of an utterance, and answer each at once.")
@strict_option
@compute_options
@click.argument("model_dir")
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    prefix: str,
    precision: str,
    silence_value: float,
    exponent_bits: list[int] | None,
    streaming: bool,
    strict: bool,
    options: ComputeOptions,
    model_dir: str,
    rspecifier: str,
    wspecifier: str,
) -> None:
    """Run Lyra's conditioning stack over a table of features. Each frame gives eight rows.

    MODEL_DIR holds the nine layers in the files of Lyra v0.0.2, such as lyra_16khz_conv1d_bias.raw.gz.
    """
    stack = Conditioning.load(
        model_dir, prefix, precision, exponent_bits=exponent_bits, silence_value=silence_value, **options
    )
    if precision == "fixed16":
        _warn_of_other_bits(model_dir, prefix, exponent_bits)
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


def _warn_of_other_bits(model_dir: str, prefix: str, exponent_bits: list[int] | None) -> None:
    """No file says what its int16 values mean, and the wrong bits would scale a layer without a word."""
    stored = stored_exponent_bits(model_dir, prefix)
    for spec, given, found in zip(LAYERS, exponent_bits_by_layer(exponent_bits), stored, strict=True):
        if found not in (None, given.weights):
            log.warning(
                f"The fixed16 weights of {spec.name} are being read with {given.weights} exponent bits, "
                f"but match its float weights with {found}: check --exponent-bits"
            )
            return
