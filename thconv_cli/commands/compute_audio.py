"""thconv compute-audio"""

from contextlib import ExitStack
from typing import Any

import click

from ..features.recordings import read_clips
from ..folder.job import AudioJob
from ..folder.model_folder import open_model
from ..formats.tables import write_table
from ..network.limits import MAX_CONTEXT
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
    BackendOptions,
    command,
    compute_options,
    flag,
    group,
    precision_option,
    strict_option,
)


@command(
    example="""
        thconv compute-audio vosk-model speech.wav ark,t:-
        thconv compute-audio vosk-model-spk ann.wav bob.wav ark,t:-
        thconv compute-audio --spk2utt=ark:spk2utt exp/tdnn_online scp:wav.scp ark:out.ark
        thconv compute-audio --mfcc-config=mfcc.conf --extractor-dir=extractor exp/tdnn speech.flac ark,t:-
    """
)
@group(
    "Recordings",
    click.option(
        "--spk2utt",
        type=INPUT,
        metavar="RSPECIFIER",
        help="Each speaker's utterances, in the order to take them. I-vectors and CMVN adapt to the speaker.",
    ),
    clip_options,
    click.option("--allow-downsample", type=BOOL, help="Resample audio of a higher rate than the model's."),
    click.option("--allow-upsample", type=BOOL, help="Resample audio of a lower rate than the model's."),
)
@group(
    "Parts that the folder lacks, or that replace its own",
    click.option("--mfcc-config", type=PART, help="Compute MFCCs, with the options in this file."),
    click.option(
        "--fbank-config", type=PART, help="Compute mel filterbank energies, with the options in this file."
    ),
    click.option(
        "--pitch-config",
        "--online-pitch-config",
        "pitch_config",
        type=PART,
        help="Append pitch to the features, with the options in this file.",
    ),
    click.option(
        "--dither", type=NUMBER, help="The deviation of the noise that is added to samples; 0 is off."
    ),
    click.option(
        "--extractor-dir",
        type=INPUT,
        metavar="DIR",
        help="The folder of the i-vector extractor, which holds final.ie.",
    ),
    click.option(
        "--ivector-extraction-config",
        type=PART,
        help="The ivector_extractor.conf that describes the i-vector extractor.",
    ),
    click.option(
        "--cmvn-config", type=PART, help="Normalize the network's input with the CMVN options in this file."
    ),
    click.option(
        "--global-cmvn-stats", type=PART, help="Normalize the input online, starting from these statistics."
    ),
)
@group(
    "Speaker folders",
    flag("--vad", default=True, help="Leave out the frames that are too quiet for speech."),
    click.option("--vad-config", type=PART, help="The options of Kaldi's compute-vad, such as vad.conf."),
    frames_option(
        "--chunk-size",
        None,
        -1,
        None,
        "Average the vectors of chunks of N frames; -1 takes the recording whole.",
    ),
    frames_option(
        "--min-chunk-size", None, 1, MAX_CONTEXT, "Pad a chunk of fewer than N frames to that length."
    ),
)
@network_options(factor=None)
@ivector_options
@cutting_options(looped=None)
@strict_option
@ignored_compiler_options
@precision_option
@compute_options
@click.argument("folder", metavar="MODEL-DIR", type=INPUT)
@click.argument("audio", type=INPUT, nargs=-1, required=True)
@click.argument("wspecifier", type=OUTPUT)
def main(
    spk2utt: str | None,
    segments: str | None,
    channel: int,
    network: dict[str, Any],
    ivectors: IvectorOptions,
    chunking: dict[str, Any],
    strict: bool,
    options: BackendOptions,
    folder: str,
    audio: tuple[str, ...],
    wspecifier: str,
    **rest: Any,
) -> None:
    """Run a model folder over audio: features, CMVN, online i-vectors and the network.

    MODEL-DIR is a folder of Kaldi, Vosk, Zamia or kaldi-active-grammar. It runs as its own program would
    run it, which is mostly looped, and options name what it does not settle. A speaker folder gives one
    embedding for each recording. AUDIO is an rspecifier of recordings, or audio files keyed by their stems.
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
    job = AudioJob(front_end, model.network, cutting, channel)
    del model  # so that its weights are held only packed

    with Utterances(strict) as loop, ExitStack() as closer:
        work = job.work(open_ivectors(closer, **ivectors))
        clips = closer.enter_context(read_clips(audio, segments, spk2utt))
        loop.store(job.entries(clips), work, closer.enter_context(write_table(wspecifier)).write)
