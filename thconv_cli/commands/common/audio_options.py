"""What the commands on audio share: their options, and the job of the two that make features."""

import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from functools import partial
from typing import Any

import click
import numpy as np

from ...errors import ThconvError
from ...features.frames import Frames
from ...features.recordings import read_clips
from ...features.settings import spelt
from ...features.spectral import SpectralOptions
from ...formats.streams import open_output
from ...formats.tables import write_table
from ...formats.tables.entries import encode_key
from ...formats.tables.specifiers import parse_wspecifier
from ...walk import Skip
from .logs import log
from .loop import Utterances
from .nnet3_options import ignored
from .options import BOOL, INPUT, NUMBER, OUTPUT, Decorator, combined, flag, group, strict_option

clip_options = combined(
    click.option(
        "--segments",
        type=INPUT,
        help="Cut out the utterances that this file lists, as UTTERANCE RECORDING START END.",
    ),
    click.option(
        "--channel",
        type=click.IntRange(-1),
        default=-1,
        metavar="N",
        help="The channel to use, counting from 0. -1 takes the first, and warns if there are more.",
    ),
)


def options_of(kind: type, titles: dict[str, str]) -> Decorator:
    """An option for each field of a dataclass. `titles` names the group that starts at a field."""
    types = {float: NUMBER, int: click.INT, str: click.STRING}
    options, title = [], ""
    for one in fields(kind):
        declare: Callable[..., Decorator] = (
            flag if isinstance(one.default, bool) else partial(click.option, type=types[type(one.default)])
        )
        title = titles.get(one.name, title)
        options.append(group(title, declare(spelt(one.name), default=one.default, **one.metadata)))
    return combined(*options)


def feature_options(kind: type[SpectralOptions]) -> Decorator:
    """The options and arguments whose values `write_features` takes."""
    return combined(
        options_of(
            kind, {"sample_frequency": "Recordings", "frame_length": "Frames", "num_mel_bins": "Features"}
        ),
        group(
            "Recordings",
            clip_options,
            click.option(
                "--min-duration", type=NUMBER, default=0.0, help="Skip utterances of fewer seconds than this."
            ),
        ),
        group("Features", flag("--subtract-mean", help="Subtract each utterance's mean from its features.")),
        click.option(
            "--write-utt2dur",
            type=OUTPUT,
            metavar="WSPECIFIER",
            help="Also write each utterance's duration, in seconds.",
        ),
        strict_option,
        click.option("--output-format", default="kaldi", hidden=True),
        click.option("--vtln-warp", type=NUMBER, default=1.0, hidden=True),
        click.option("--vtln-map", default="", hidden=True),
        ignored(NUMBER, ["vtln-low", "vtln-high", "max-feature-vectors"]),
        ignored(BOOL, ["debug-mel"]),
        ignored(click.STRING, ["utt2spk"]),
        click.argument("audio", type=INPUT),
        click.argument("wspecifier", type=OUTPUT),
    )


def write_features(
    kind: type[SpectralOptions],
    *,
    audio: str,
    wspecifier: str,
    segments: str | None,
    channel: int,
    min_duration: float,
    subtract_mean: bool,
    write_utt2dur: str | None,
    strict: bool,
    output_format: str,
    vtln_warp: float,
    vtln_map: str,
    **values: Any,
) -> None:
    if vtln_warp != 1 or vtln_map:
        raise ThconvError("--vtln-warp and --vtln-map are not supported: only Kaldi's program warps features")
    if output_format != "kaldi":
        raise ThconvError(
            f"--output-format={output_format} is not supported; Kaldi's copy-feats-to-htk converts"
        )
    options = kind(**values)

    def handle(key: str, clip: Any) -> None:
        samples, rate = clip.samples(options, channel)
        if (seconds := len(samples) / rate) < min_duration:
            raise Skip(f"it is too short: {seconds:g} s, under --min-duration={min_duration:g}")
        if not len(feats := Frames(options, rate).whole(samples)):
            if strict:
                raise ThconvError(
                    f"it is too short: {len(samples)} samples make no frame, which --strict forbids"
                )
            log.warning(f"{key} is too short: {len(samples)} samples make no frame, so its matrix is empty")
        elif subtract_mean:
            feats -= feats.mean(0, np.float64)
        output.write(key, loop.checked(feats))
        if write_duration:
            write_duration(key, seconds)

    with Utterances(strict) as loop, ExitStack() as closer:
        clips = closer.enter_context(read_clips(audio, segments))
        output = closer.enter_context(write_table(wspecifier))
        write_duration = closer.enter_context(_number_writer(write_utt2dur)) if write_utt2dur else None
        loop.run(clips, handle, skip_empty=False)


@contextmanager
def _number_writer(wspecifier: str) -> Iterator[Callable[[str, float], None]]:
    specifier = parse_wspecifier(wspecifier)
    if specifier.form != "ark" or specifier.script:
        raise ThconvError(f"--write-utt2dur is {wspecifier}, but must be an archive, such as ark,t:utt2dur")
    with open_output(specifier.filename) as output:

        def write(key: str, value: float) -> None:
            data = b" %.7g \n" % value if "t" in specifier.options else b" \0B\4" + struct.pack("<f", value)
            output.write(encode_key(key), data)

        yield write
