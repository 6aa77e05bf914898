"""thconv compute-audio"""

from contextlib import ExitStack
from dataclasses import fields
from typing import Any

import click

from ..features.extra import library
from ..features.recordings import read_clips
from ..folder.front_end import Feed, FrontEnd
from ..folder.layouts import Overrides, find_parts
from ..formats.tables import write_table
from ..network.limits import MAX_CONTEXT
from ..network.network import read_network
from ..network.offline.chunks import ChunkOptions
from ..report.folder import parts_facts, parts_summary
from .common.audio_options import clip_options
from .common.logs import log
from .common.loop import Utterances
from .common.nnet3_options import frames_option, ignored_compiler_options, network_options, open_ivectors
from .common.options import (
    BOOL,
    INPUT,
    NUMBER,
    OUTPUT,
    ComputeOptions,
    command,
    compute_options,
    precision_option,
    strict_option,
)


@command(
    example="""
        thconv compute-audio vosk-model speech.wav ark,t:-
        thconv compute-audio --looped --spk2utt=ark:spk2utt exp/tdnn_online scp:wav.scp ark:out.ark
        thconv compute-audio --mfcc-config=mfcc.conf --extractor-dir=extractor exp/tdnn speech.flac ark,t:-
    """
)
@click.option("--spk2utt", type=INPUT, metavar="RSPECIFIER", help="Adapt to speakers, and go in this order.")
@clip_options
@click.option("--dither", type=NUMBER, help="In place of the folder's; 0 is off.")
@click.option("--allow-downsample", type=BOOL, help="Resample audio of a higher rate than the model's.")
@click.option("--allow-upsample", type=BOOL, help="Likewise of a lower rate.")
@click.option("--mfcc-config", type=INPUT, help="The features, if the folder lacks them.")
@click.option("--fbank-config", type=INPUT, help="Likewise.")
@click.option("--pitch-config", "--online-pitch-config", "pitch_config", type=INPUT, help="Append pitch.")
@click.option("--extractor-dir", type=INPUT, metavar="DIR", help="The i-vector extractor, with final.ie.")
@click.option("--ivector-extraction-config", type=INPUT, help="Or its ivector_extractor.conf.")
@click.option("--cmvn-config", type=INPUT, help="How the network's input is normalized.")
@click.option("--global-cmvn-stats", type=INPUT, help="Normalize it online, starting from these.")
@frames_option("--frame-subsampling-factor", None, 1, MAX_CONTEXT, "In place of the folder's.")
@network_options
@strict_option
@ignored_compiler_options
@precision_option
@compute_options
@click.argument("folder", metavar="MODEL-DIR", type=INPUT)
@click.argument("audio", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    spk2utt: str | None,
    segments: str | None,
    channel: int,
    ivectors: str | None,
    utt2spk: str | None,
    online_ivectors: str | None,
    online_ivector_period: int,
    looped: bool,
    strict: bool,
    options: ComputeOptions,
    folder: str,
    audio: str,
    wspecifier: str,
    **rest: Any,
) -> None:
    """Run a model folder over audio: features, CMVN, online i-vectors and the network.

    MODEL-DIR is in Kaldi's online layout or Vosk's, or is a plain experiment folder, for which options name
    the parts that it lacks. AUDIO is an rspecifier of recordings, or one audio file, keyed by its stem.
    It needs thconv[audio].
    """
    if utt2spk and not ivectors:
        raise click.UsageError("--utt2spk only serves --ivectors; to adapt to speakers give --spk2utt")
    library("kaldi_native_fbank")
    given, cutting = (
        {one.name: rest.pop(one.name) for one in fields(kind)} for kind in (Overrides, ChunkOptions)
    )
    parts = find_parts(folder, Overrides(**given))
    network = read_network(parts.model, parts.frame_subsampling_factor, **rest, **options)
    has_ivectors = bool(ivectors or online_ivectors)
    front_end = FrontEnd(parts, network, with_ivectors=not has_ivectors)
    found = parts_summary(parts_facts(parts, front_end))
    found["I-vectors"] = ivectors or online_ivectors or found["I-vectors"]
    found |= {
        "Frame subsampling factor": str(parts.frame_subsampling_factor),
        "Backend": network.backend.description,
    }
    for label, text in found.items():
        log.info(f"{label}: {text}")
    for warning in front_end.warnings:
        log.warning(warning)

    with Utterances(strict) as loop, ExitStack() as closer:
        feed = Feed(front_end, channel, live=looped)
        tables = open_ivectors(closer, ivectors, utt2spk, online_ivectors, online_ivector_period)
        work = network.work(tables if has_ivectors else feed.ivectors, ChunkOptions(**cutting), looped)
        del network  # so that its weights are held only packed
        clips = closer.enter_context(read_clips(audio, segments, spk2utt))
        loop.store(feed.table(clips, loop), work, closer.enter_context(write_table(wspecifier)).write)
