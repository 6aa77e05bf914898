"""thconv compute"""

from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from math import ceil

import click
import numpy as np
from click.core import ParameterSource

from ..errors import ThconvError, located
from ..formats.tables import open_lookup
from ..network.limits import MAX_CONTEXT
from ..network.network import Network, read_network
from ..network.runtime.chunks import ChunkOptions, Job, OnlineIvectors, compute_jobs, utterance_job
from .common.batches import Work, map_in_batches
from .common.logs import log
from .common.loop import Skip, stream_table
from .common.nnet3_options import ignored_compiler_options, output_node_option
from .common.options import (
    INPUT,
    NUMBER,
    OUTPUT,
    ComputeOptions,
    Decorator,
    command,
    compute_options,
    flag,
    strict_option,
)

_NOT_FOR_STREAMING = (*(field.name for field in fields(ChunkOptions)), "online_ivectors")


def _frames_option(name: str, default: int, least: int | None, most: int | None, help: str) -> Decorator:
    return click.option(name, type=click.IntRange(least, most), default=default, metavar="N", help=help)


@command(
    example="""
        thconv compute --frame-subsampling-factor=3 --ivectors=scp:ivectors.scp final.mdl scp:feats.scp ark:-
        thconv copy-feats --split=3 scp:feats.scp ark:- | thconv compute --streaming final.raw ark:- ark:-
    """
)
@_frames_option("--frame-subsampling-factor", 1, 1, MAX_CONTEXT, "Write every Nth frame; chain models use 3.")
@_frames_option(
    "--frames-per-chunk", 50, 1, None, "Kaldi's chunk size, honoured where it changes the result."
)
@_frames_option("--extra-left-context", 0, 0, MAX_CONTEXT, "Frames before each chunk, beyond those required.")
@_frames_option("--extra-right-context", 0, 0, MAX_CONTEXT, "Likewise after each chunk.")
@_frames_option(
    "--extra-left-context-initial", -1, None, MAX_CONTEXT, "If 0 or more, the value for the first chunk."
)
@_frames_option(
    "--extra-right-context-final", -1, None, MAX_CONTEXT, "If 0 or more, the value for the last chunk."
)
@click.option("--ivectors", type=INPUT, metavar="RSPECIFIER", help="A vector for each utterance or speaker.")
@click.option("--utt2spk", type=INPUT, metavar="RSPECIFIER", help="Look --ivectors up by speaker.")
@click.option("--online-ivectors", type=INPUT, metavar="RSPECIFIER", help="A matrix for each utterance.")
@_frames_option("--online-ivector-period", 0, 0, None, "Frames for each row of --online-ivectors.")
@flag("--use-priors", help="Subtract the log priors that a .mdl file holds.")
@click.option("--acoustic-scale", type=NUMBER, default=1.0, help="Then multiply by this.")
@flag("--apply-exp", help="Then exponentiate.")
@output_node_option
@flag("--streaming", help="Take entries with one key as pieces of an utterance, and answer each at once.")
@strict_option
@ignored_compiler_options
@compute_options
@click.argument("model", type=INPUT)
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    frame_subsampling_factor: int,
    ivectors: str | None,
    utt2spk: str | None,
    online_ivectors: str | None,
    online_ivector_period: int,
    use_priors: bool,
    acoustic_scale: float,
    apply_exp: bool,
    output_node: str,
    streaming: bool,
    strict: bool,
    options: ComputeOptions,
    model: str,
    rspecifier: str,
    wspecifier: str,
    **chunking: int,
) -> None:
    """Run an nnet3 network over a table of features, as nnet3-compute does.

    MODEL is a .raw or .mdl file. Kaldi's --optimization.* and debug switches are accepted and ignored.
    """
    if streaming:
        _refuse_chunk_options()
    if online_ivectors and not ivectors and not online_ivector_period:
        raise ThconvError("--online-ivectors needs --online-ivector-period, the frames a row: often 10")
    network = read_network(
        model,
        frame_subsampling_factor,
        output_node,
        use_priors=use_priors,
        acoustic_scale=acoustic_scale,
        apply_exp=apply_exp,
        **options,
    )
    _check_ivector_options(network, given=bool(ivectors or online_ivectors))
    log.info(f"Backend: {network.backend.description}")
    with located(network.nnet.name):
        log.debug(f"Left context {network.left_context}, right context {network.right_context}")

    with ExitStack() as closer:
        tables = _IvectorTables(closer, ivectors, utt2spk, online_ivectors, online_ivector_period)
        if streaming:
            start = network.stream
            stream_table(rspecifier, wspecifier, lambda key: start(tables.vector(key)), strict=strict)
            return
        program, chunk_options = network.program, ChunkOptions(**chunking)
        del network
        program.shed_weights()

        def cut(key: str, feats: np.ndarray) -> Job:
            return utterance_job(program, feats, tables.either(key), chunk_options)

        work = Work(program.backend, cut, partial(compute_jobs, program), ceil(program.widest))
        map_in_batches(rspecifier, wspecifier, work, strict=strict)


def _refuse_chunk_options() -> None:
    context = click.get_current_context()
    for name in _NOT_FOR_STREAMING:
        if context.get_parameter_source(name) != ParameterSource.DEFAULT and context.params[name] is not None:
            option = "--" + name.replace("_", "-")
            raise ThconvError(f"--streaming takes each utterance as one chunk, so it cannot use {option}")


def _check_ivector_options(network: Network, given: bool) -> None:
    if network.ivector_dim and not given:
        raise ThconvError(
            f"{network.nnet.name} needs i-vectors of dimension {network.ivector_dim}: "
            "give --ivectors or --online-ivectors"
        )
    if given and not network.ivector_dim:
        raise ThconvError(
            f"{network.nnet.name} takes no i-vectors: leave out --ivectors and --online-ivectors"
        )


class _IvectorTables:
    """Finds each utterance's i-vectors. As in Kaldi, --ivectors wins if both kinds are given."""

    def __init__(
        self, closer: ExitStack, vectors: str | None, utt2spk: str | None, online: str | None, period: int
    ) -> None:
        self._vectors = closer.enter_context(open_lookup(vectors, "vector")) if vectors else None
        self._speakers = closer.enter_context(open_lookup(utt2spk, "token")) if vectors and utt2spk else None
        self._online = closer.enter_context(open_lookup(online, "matrix")) if online else None
        self._period = period
        self._utt2spk_name = utt2spk

    def vector(self, key: str) -> np.ndarray | None:
        if self._vectors is None:
            return None
        owner = key if self._speakers is None else self._speakers.get(key)
        if owner is None:
            raise ThconvError(f"--utt2spk={self._utt2spk_name} gives no speaker for it")
        if (ivector := self._vectors.get(owner)) is None:
            raise Skip(f"--ivectors has no i-vector for {owner}")
        return ivector

    def either(self, key: str) -> np.ndarray | OnlineIvectors | None:
        ivector = self.vector(key)
        if self._online is None:
            return ivector
        if (rows := self._online.get(key)) is None:
            raise Skip("--online-ivectors has no i-vectors for it")
        return OnlineIvectors(rows, self._period) if ivector is None else ivector
