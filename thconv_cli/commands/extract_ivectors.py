"""thconv extract-ivectors"""

from contextlib import ExitStack
from typing import Any

import click
import numpy as np

from ..features.extractor import UNUSED_OPTIONS, Extractor, ExtractorFiles, IvectorOptions
from ..features.ivectors import Speaker, extract
from ..features.recordings import Derived
from ..formats.tables import open_lookup, read_table, write_table
from ..walk import Skip
from .common.audio_options import options_of
from .common.loop import Utterances
from .common.nnet3_options import ignored
from .common.options import BOOL, INPUT, OUTPUT, PART, command, flag, group, strict_option


@command(
    example="thconv extract-ivectors --config=ivector_extractor.conf ark:spk2utt scp:feats.scp ark:iv.ark"
)
@group(
    "The extractor's files, all required",
    click.option("--lda-matrix", type=PART, help="The transform of the spliced features: final.mat."),
    click.option(
        "--global-cmvn-stats", type=PART, help="The statistics that CMVN starts from: global_cmvn.stats."
    ),
    click.option("--diag-ubm", type=PART, help="The diagonal background model: final.dubm."),
    click.option("--ivector-extractor", type=PART, help="The extractor's own matrices: final.ie."),
    click.option("--cmvn-config", type=PART, help="The options of online CMVN: online_cmvn.conf."),
    click.option(
        "--splice-config", type=PART, help="How many frames are spliced: splice.conf or splice_opts."
    ),
)
@options_of(IvectorOptions, {"ivector_period": "Estimation"})
@group(
    "Estimation",
    click.option(
        "--frame-weights-rspecifier",
        type=INPUT,
        metavar="RSPECIFIER",
        help="A table with a weight for each frame of each utterance.",
    ),
    click.option(
        "--length-tolerance",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="By how much the number of frame weights may differ from the number of frames.",
    ),
)
@flag("--repeat", help="Write an i-vector for every frame, by repeating each one.")
@strict_option
@ignored(BOOL, [name.replace("_", "-") for name in UNUSED_OPTIONS])
@ignored(click.INT, ["num-threads"])
@click.argument("spk2utt", type=INPUT)
@click.argument("rspecifier", type=INPUT)
@click.argument("wspecifier", type=OUTPUT)
def main(
    repeat: bool,
    frame_weights_rspecifier: str | None,
    length_tolerance: int,
    strict: bool,
    spk2utt: str,
    rspecifier: str,
    wspecifier: str,
    **options: Any,
) -> None:
    """Extract online i-vectors from raw features, as ivector-extract-online2 does.

    SPK2UTT is an rspecifier of lines SPEAKER UTTERANCE..., in whose order each utterance adapts the next.
    """
    files = ExtractorFiles(*map(options.pop, ExtractorFiles._fields))
    extractor = Extractor(files, IvectorOptions(**options))

    def weights_of(key: str, num_frames: int) -> np.ndarray | None:
        if weights is None:
            return None
        if (found := weights.get(key)) is None:
            raise Skip("--frame-weights-rspecifier has no weights for it")
        if abs(len(found) - num_frames) > length_tolerance:
            raise Skip(f"it has {num_frames} frames but {len(found)} weights; see --length-tolerance")
        return np.pad(found[:num_frames], (0, max(0, num_frames - len(found))))

    def handle(key: str, speaker: Any) -> None:
        if (matrix := feats.get(key)) is None or not matrix.size:
            raise Skip(f"{rspecifier} has no features for it" if matrix is None else "it is empty")
        output.write(
            key, loop.checked(extract(extractor, matrix, speaker, weights_of(key, len(matrix)), repeat))
        )

    with Utterances(strict) as loop, ExitStack() as closer:
        speakers = closer.enter_context(read_table(spk2utt, "tokens"))
        feats = closer.enter_context(open_lookup(rspecifier))
        weights = None
        if frame_weights_rspecifier:
            weights = closer.enter_context(open_lookup(frame_weights_rspecifier, "vector"))
        output = closer.enter_context(write_table(wspecifier))
        entries = ((key, state) for _, keys in speakers for state in [Speaker.new(extractor)] for key in keys)
        loop.run(Derived(spk2utt, entries, lambda: None), handle, skip_empty=False)
