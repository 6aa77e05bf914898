"""A folder's job on tables of clips and on lists of files."""

import shutil
from pathlib import Path

import pytest

from tests.features.helpers import write, write_vosk
from tests.network.helpers import assert_close, assert_same_table, entries
from thconv_cli import read_model_folder
from thconv_cli.features.recordings import Clip, read_clips
from thconv_cli.folder.job import AudioJob
from thconv_cli.network.job.ivectors import IvectorTables


def test_several_files_are_keyed_by_their_stems(recordings, thconv):
    for options in ([], ["--spk2utt=ark:spk2utt"]):
        thconv("compute-audio", *options, "vosk", "scp:wav.scp", "ark:expected")
        thconv("compute-audio", *options, "vosk", "a.wav", "b.wav", "c.wav", "ark:out")
        assert_same_table("out", "expected", tolerance=0)


@pytest.mark.parametrize(
    "args, words",
    [
        (["a.wav", "a.flac", "ark:out"], "a.wav and a.flac would both have the key a"),
        (["a.wav", "absent.wav", "ark:out"], "cannot read absent.wav"),
        (["a.wav", "scp:wav.scp", "ark:out"], "give one table, or only audio files"),
        (["a.wav", "b.wav"], "'b.wav' is not a table"),
    ],
)
def test_a_bad_list_is_refused_before_any_work(recordings, thconv, args, words):
    shutil.copy("a.wav", "a.flac")
    before = Path("b.wav").read_bytes()
    assert words in thconv("compute-audio", "vosk", *args, status=1).error
    assert not Path("out").exists() and Path("b.wav").read_bytes() == before


@pytest.mark.parametrize("by_speaker", [False, True])
def test_a_skip_within_a_batch_changes_no_other_utterance(recordings, thconv, by_speaker):
    write_vosk("vosk", recurrent=True)  # so that utterances are gathered into batches
    write("means", "--norm-means=true")
    job = (
        "compute-audio",
        "--spk2utt=ark:spk2utt",
        *["--cmvn-config=means"] * by_speaker,
        "vosk",
        "scp:wav.scp",
    )
    thconv(*job, "ark:expected")
    write("wav.scp", Path("wav.scp").read_text() + "text means\n")
    write("spk2utt", "one text a absent b\ntwo c\n")
    assert "Done 3 utterances, failed for 2" in thconv(*job, "ark:out").stderr
    assert_same_table("out", "expected", tolerance=0)
    assert "text in" in thconv(*job, "--strict", "ark:out", status=1).error


def test_reading_decodes_nothing_and_computing_again_adapts_nothing(recordings, thconv, monkeypatch):
    thconv("compute-audio", "--spk2utt=ark:spk2utt", "vosk", "scp:wav.scp", "ark:expected")
    model = read_model_folder("vosk")
    job = AudioJob(model.front_end, model.network, model.cutting())
    work = job.work(IvectorTables())
    with monkeypatch.context() as patch, read_clips("scp:wav.scp", None, "ark:spk2utt") as clips:
        patch.delattr(Clip, "samples")
        a, b, c = (work.prepare(key, entry) for key, entry in job.entries(clips))
    work.compute([c, a])
    for rows, (_, expected) in zip(work.compute([a, b, c]), entries("expected"), strict=True):
        assert_close(rows, expected, 1e-5)
