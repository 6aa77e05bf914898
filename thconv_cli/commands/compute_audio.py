"""thconv compute-audio"""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import click

from ..features.recordings import read_clips
from ..folder.feed import Feed
from ..folder.model_folder import open_model
from ..formats.tables import write_table
from ..network.job.job import Job
from ..network.limits import MAX_CONTEXT
from ..network.offline.chunks import XvectorOptions, cutting_of
from ..report.folder import parts_facts, parts_summary
from .common.audio_options import clip_options
from .common.logs import log
from .common.loop import Utterances
from .common.nnet3_options import (
    IvectorOptions,
    cutting_options,
    frames_option,
    ignored_compiler_options,
    ivector_options,
    network_options,
    open_ivectors,
)
from .common.options import (
    BOOL,
    INPUT,
    NUMBER,
    OUTPUT,
    PART,
    ComputeOptions,
    command,
    compute_options,
    flag,
    precision_option,
    strict_option,
)


@command(
    example="""
        thconv compute-audio vosk-model speech.wav ark,t:-
        thconv compute-audio --spk2utt=ark:spk2utt exp/tdnn_online scp:wav.scp ark:out.ark
        thconv compute-audio --mfcc-config=mfcc.conf --extractor-dir=extractor exp/tdnn speech.flac ark,t:-
    """
)
@click.option("--spk2utt", type=INPUT, metavar="RSPECIFIER", help="Adapt to speakers, and go in this order.")
@clip_options
@click.option(
    "--dither", type=NUMBER, help="The deviation of added noise, in place of the folder's; 0 is off."
)
@click.option("--allow-downsample", type=BOOL, help="Resample audio of a higher rate than the model's.")
@click.option("--allow-upsample", type=BOOL, help="Resample audio of a lower rate than the model's.")
@click.option("--mfcc-config", type=PART, help="The options of MFCC features, in place of the folder's.")
@click.option(
    "--fbank-config", type=PART, help="The options of filterbank features, in place of the folder's."
)
@click.option(
    "--pitch-config",
    "--online-pitch-config",
    "pitch_config",
    type=PART,
    help="Append pitch, with these options.",
)
@click.option("--extractor-dir", type=INPUT, metavar="DIR", help="The i-vector extractor, with final.ie.")
@click.option(
    "--ivector-extraction-config", type=PART, help="The i-vector extractor, by its ivector_extractor.conf."
)
@click.option("--cmvn-config", type=PART, help="How the network's input is normalized.")
@click.option(
    "--global-cmvn-stats", type=PART, help="Normalize the network's input online, starting from these."
)
@flag("--vad", default=True, help="For a speaker folder: leave out the frames that are too quiet for speech.")
@click.option("--vad-config", type=PART, help="For a speaker folder: the options of compute-vad.")
@frames_option(
    "--chunk-size", None, -1, None, "For a speaker folder: average the vectors of chunks of N frames."
)
@frames_option(
    "--min-chunk-size", None, 1, MAX_CONTEXT, "For a speaker folder: pad shorter chunks to N frames."
)
@network_options(factor=None)
@ivector_options
@cutting_options(looped=None)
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
    network: dict[str, Any],
    ivectors: IvectorOptions,
    chunking: dict[str, Any],
    strict: bool,
    options: ComputeOptions,
    folder: str,
    audio: str,
    wspecifier: str,
    **rest: Any,
) -> None:
    """Run a model folder over audio: features, CMVN, online i-vectors and the network.

    MODEL-DIR is a folder of Kaldi, Vosk, Zamia or kaldi-active-grammar. It runs as its own program would
    run it, which is mostly looped, and options name what it does not settle. A speaker folder gives one
    embedding for each recording. AUDIO is an rspecifier of recordings, or an audio file, keyed by its stem.
    It needs thconv[audio].
    """
    if ivectors["utt2spk"] and not ivectors["ivectors"]:
        raise click.UsageError("--utt2spk only serves --ivectors; to adapt to speakers give --spk2utt")
    has_ivectors = ivectors["ivectors"] or ivectors["online_ivectors"]
    model = open_model(folder, rest | network | options, with_ivectors=not has_ivectors)
    front_end, cutting = model.front_end, model.cutting(**chunking)
    found = parts_summary(parts_facts(front_end.parts, front_end, cutting))
    found |= {"I-vectors": has_ivectors} if has_ivectors else {}
    for label, text in (found | {"Backend": model.network.backend.description}).items():
        log.info(f"{label}: {text}")

    with Utterances(strict) as loop, ExitStack() as closer:
        feed = Feed(front_end, channel, live=cutting.looped)
        tables = open_ivectors(closer, **ivectors)
        if embedding := front_end.embedding:
            tables.check_against(0, folder)
            sizes = XvectorOptions(embedding.parts.chunk_size, embedding.parts.min_chunk_size)
            plain = Job(model.network, sizes).work()
            work = replace(plain, compute=lambda jobs: list(map(embedding.finished, plain.compute(jobs))))
        else:
            job = Job(model.network, cutting_of(cutting.looped, **vars(cutting.options)))
            work = job.work(tables if has_ivectors else feed.ivectors)
        del model  # so that its weights are held only packed
        clips = closer.enter_context(read_clips(audio, segments, spk2utt))
        loop.store(feed.table(clips, loop), work, closer.enter_context(write_table(wspecifier)).write)
