"""thconv split-scp"""

import hashlib
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from ..errors import ThconvError
from ..folder.stored_features import DataCmvn, read_cmvn_options
from ..formats.claims import note_use
from ..formats.names import parse_input, parse_output
from ..formats.streams import open_output
from ..formats.tables import open_lookup, read_table, write_table
from ..formats.tables.script import ScriptLoader, read_script
from ..walk import Skip
from .common.logs import log
from .common.loop import Utterances
from .common.options import INPUT, command, flag

_Prepare = Callable[[str, np.ndarray], np.ndarray]


class _Utterance(NamedTuple):
    key: str
    num_frames: int
    targets: list[str]  # what follows the key in feats.scp, and in paired.scp if there is one
    digest: bytes


@command(example="thconv split-scp --nj=8 --paired=ivectors.scp --utt2spk=data/utt2spk data/feats.scp split8")
@click.option("--nj", type=click.IntRange(min=1), default=4, metavar="N", help="The number of parts.")
@click.option("--paired", type=INPUT, metavar="SCP", help="Split this scp too: i-vectors or targets.")
@click.option(
    "--utt2spk",
    type=INPUT,
    metavar="FILE",
    help="Each utterance's speaker, for CMVN and for keys that --paired lacks.",
)
@click.option(
    "--cmvn-of",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="MODEL-DIR",
    help="Apply the CMVN that this folder's cmvn_opts asks for, with the cmvn.scp beside SCP.",
)
@click.option(
    "--reserve",
    multiple=True,
    metavar="PATH",
    help="A file or folder that a later step writes: refuse an input that lies there.",
)
@click.option(
    "--also-reads",
    type=INPUT,
    multiple=True,
    expose_value=False,
    help="A file that a later step reads: refuse it if an output would replace it.",
)
@flag("--strict", help="Stop at an utterance that would be skipped.")
@click.argument("scp", type=INPUT)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def main(
    nj: int,
    paired: str | None,
    utt2spk: str | None,
    cmvn_of: Path | None,
    reserve: tuple[str, ...],
    strict: bool,
    scp: str,
    folder: Path,
) -> None:
    """Cut an scp file into consecutive parts with about as many frames each.

    Part J is DIR/J/feats.scp, with DIR/J/paired.scp if asked for. DIR/J/digest changes whenever the keys or
    values of either do. DIR/num_jobs says how many parts there are, which is no more than the utterances.
    Features that CMVN changes are stored in DIR/normalized.ark, to which the parts then point.
    """
    copies = [folder / "normalized.ark", folder / "normalized.scp"]
    for path in [*map(Path, reserve), *folder.glob("[0-9]*"), folder / "num_jobs", *copies]:
        for file in [path, *path.rglob("*")]:
            note_use(parse_output(file), writing=True)
    if not os.path.isfile(scp):
        raise ThconvError(f"{scp} must be a plain scp file, with no 'scp:' before its name")
    with Utterances(strict) as loop, ExitStack() as closer:
        speakers = closer.enter_context(open_lookup(f"ark:{utt2spk}", "token")) if utt2spk else {}
        if cmvn_of and (options := read_cmvn_options(cmvn_of)):
            log.info(f"Applying the CMVN of {cmvn_of}")
            cmvn = DataCmvn(options, cmvn_of, Path(scp).parent, speakers)
            utterances = _survey_copies(partial(_survey, loop, scp, paired, speakers), cmvn, *copies)
        else:
            utterances = _survey(loop, scp, paired, speakers, lambda key, feats: feats)
        if nj > len(utterances):
            log.warning(f"{scp} has only {len(utterances)} utterances, so there are not {nj} parts")
            nj = len(utterances)
        cuts = even_cuts([utterance.num_frames for utterance in utterances], nj)
        for job, (begin, end) in enumerate(pairwise(cuts), 1):
            _write_part(folder / str(job), utterances[begin:end])
        _write_lines(folder / "num_jobs", [str(nj)])


def even_cuts(lengths: Sequence[int], num_parts: int) -> list[int]:
    """Where each part begins, and the last ends. Each comes closest to an equal share of what is left.

    Lengths 9 1 1 3 4 in three parts give 0, 1, 4, 5, which is 9 | 1 1 3 | 4.
    """
    before = [0, *accumulate(lengths)]
    cuts = [0]
    for parts_left in range(num_parts, 0, -1):
        goal = before[cuts[-1]] + (before[-1] - before[cuts[-1]]) / parts_left
        cut = bisect_left(before, goal)
        if goal - before[cut - 1] < before[cut] - goal:
            cut -= 1
        cuts.append(min(max(cut, cuts[-1] + 1), len(lengths) - parts_left + 1))  # no part is empty
    return cuts


def _survey(
    loop: Utterances, scp: str, paired: str | None, speakers: Mapping[str, str], prepare: _Prepare
) -> list[_Utterance]:
    """Reads every entry: names and dates cannot tell whether an archive or a command still gives the same."""
    lines = read_script(scp)
    paired_lines = read_script(paired) if paired else {}
    for line in [*lines.values(), *paired_lines.values()]:
        if line.target.endswith("|"):  # as far as can be seen, a command reads the files that it names
            for word in filter(os.path.isfile, re.split(r"""[\s:,='"|<>;()\[]""", line.target)):
                note_use(parse_input(Path(word)), writing=False)
    utterances = []
    with ExitStack() as closer:
        loader = closer.enter_context(closing(ScriptLoader(paired or "", "matrix or vector", False)))

        def note(key: str, feats: np.ndarray) -> None:
            targets, arrays = [lines[key].target], [prepare(key, feats)]
            if paired:
                if not (line := paired_lines.get(key) or paired_lines.get(speakers.get(key, key))):
                    raise Skip(f"{paired} has no entry for it{' or its speaker' if key in speakers else ''}")
                targets.append(line.target)
                arrays.append(np.asarray(loader.load(line)))
            utterances.append(_Utterance(key, len(feats), targets, _digest(key, arrays)))

        loop.run(closer.enter_context(read_table(f"scp:{scp}")), note)
    return utterances


def _survey_copies(
    survey: Callable[[_Prepare], list[_Utterance]], change: _Prepare, ark: Path, scp: Path
) -> list[_Utterance]:
    """The survey of changed features, which are stored in an archive of their own."""
    ark.parent.mkdir(parents=True, exist_ok=True)
    with write_table(f"ark,scp:{ark},{scp}") as output:

        def stored(key: str, feats: np.ndarray) -> np.ndarray:
            output.write(key, feats := change(key, feats))
            return feats

        utterances = survey(stored)
    with open(scp, "rb") as lines:
        targets = dict(os.fsdecode(line).rstrip("\n").split(" ", 1) for line in lines)
    return [one._replace(targets=[targets[one.key], *one.targets[1:]]) for one in utterances]


def _digest(key: str, arrays: list[np.ndarray]) -> bytes:
    digest = hashlib.sha256(os.fsencode(f"{key} {[array.shape for array in arrays]}"))
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _write_part(folder: Path, part: list[_Utterance]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for column, name in enumerate(["feats.scp", "paired.scp"][: len(part[0].targets)]):
        _write_lines(folder / name, [f"{entry.key} {entry.targets[column]}" for entry in part])
    digest = hashlib.sha256(b"".join(entry.digest for entry in part))
    _write_lines(folder / "digest", [digest.hexdigest()])
    log.info(f"{folder}: {len(part)} utterances, {sum(entry.num_frames for entry in part)} frames")


def _write_lines(path: Path, lines: list[str]) -> None:
    with open_output(path) as output:
        output.write(os.fsencode("".join(f"{line}\n" for line in lines)))
