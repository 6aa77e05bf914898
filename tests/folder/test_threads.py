"""Recordings side by side, while each speaker adapts in the order of its utterances."""

import threading
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.commands.test_processes import PATIENCE, receive, started
from tests.features.helpers import RATE, speech, write, write_vosk
from thconv_cli import read_model_folder
from thconv_cli.backends.isa import available_isas
from thconv_cli.features.recordings import read_clips
from thconv_cli.folder.job import AudioJob
from thconv_cli.network.job import job
from thconv_cli.network.job.ivectors import IvectorTables

pytestmark = pytest.mark.skipif(not available_isas(), reason="the C kernels were not built")


@pytest.fixture(autouse=True)
def even_small_batches_go_to_threads(monkeypatch):
    monkeypatch.setattr("thconv_cli.backends.workers._FEWEST_VALUES", 0)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ({}, ""),
        ({}, "--spk2utt=ark:spk2utt --looped=false"),
        ({}, "--spk2utt=ark:spk2utt --cmvn-config=means"),
        ({"cmvn": True, "pitch": True}, "--spk2utt=ark:spk2utt"),
        ({"recurrent": True}, "--spk2utt=ark:spk2utt"),
    ],
)
def test_the_bytes_are_those_of_one_thread(recordings, thconv, soundfile, monkeypatch, kind, options):
    monkeypatch.setattr(job, "_RECURRENT_BATCH_FRAMES", 150)
    write_vosk("folder", **kind)
    write("means", "--norm-means=true")
    soundfile.write("two.wav", speech(8).reshape(2, -1).T, RATE)
    write("wav.scp", "two two.wav\n")
    write(
        "segments", "".join(f"u{n} two {n / 7} {n / 7 + (1.5, 0.2, 0.5)[n % 3]} {n % 2}\n" for n in range(14))
    )
    write("spk2utt", "one u0 u1 absent u2 u3 u4 u5 u6 u7 u8\ntwo u9\nthree u13 u12 u11 u10\n")
    command = "compute-audio", *options.split(), "--segments=segments", "folder", "scp:wav.scp", "ark:-"
    one, two, five = (thconv(*command, f"--num-threads={n}") for n in (1, 2, 5))
    assert one.stdout == two.stdout == five.stdout and "Done 14 utterances" in five.stderr


def test_a_speaker_adapts_in_order_whichever_utterance_is_computed_first(recordings):
    model = read_model_folder("vosk")
    write("spk2utt", "one a b c\n")

    def results(order):
        audio = AudioJob(model.front_end, model.network, model.cutting())
        work = audio.work(IvectorTables())
        with read_clips("scp:wav.scp", None, "ark:spk2utt") as clips:
            entries = {key: work.prepare(key, entry) for key, entry in audio.entries(clips)}
        return {key: work.compute([entries[key]])[0].tobytes() for key in order}

    assert results("cab") == results("abc")


def test_one_speakers_utterances_pass_through_the_network_at_the_same_time(recordings, thconv, monkeypatch):
    together, compute = threading.Barrier(3, timeout=PATIENCE), job.Job.compute
    monkeypatch.setattr(job.Job, "compute", lambda *arguments: (together.wait(), compute(*arguments))[1])
    write("spk2utt", "one a b c\n")
    done = thconv(
        "compute-audio", "--num-threads=3", "--spk2utt=ark:spk2utt", "vosk", "scp:wav.scp", "ark:out"
    )
    assert "Done 3 utterances" in done.stderr


@pytest.mark.parametrize(
    ("inputs", "question"),
    [
        ("scp:-", "{0} {0}.wav\n"),
        ("ark:-", "{0} "),
        ("--spk2utt=ark:spk2utt ark:-", "{0} "),
        ("--spk2utt=ark:- scp:wav.scp", "{0} {0}\n"),
        ("--segments=- scp:wav.scp", "{0} {0} 0 -1\n"),
    ],
)
def test_a_writer_who_waits_for_each_answer_gets_it(recordings, thconv, soundfile, program, inputs, question):
    write("spk2utt", "one a\ntwo b\n")
    for key in "ab":  # long enough to be worth a thread
        soundfile.write(f"{key}.wav", speech(30, seed=ord(key)), RATE)
    command = "compute-audio", "vosk", *inputs.split(), "ark:-"
    with started(*program, *command, "--num-threads=2", stdin=PIPE) as process:
        for key in "ab":
            sent = question.format(key).encode() + Path(f"{key}.wav").read_bytes() * question.endswith(" ")
            answer = thconv(*command, stdin=sent).stdout
            process.stdin.write(sent)
            assert answer and receive(process.stdout, len(answer)) == answer
        process.stdin.close()
        assert process.wait(PATIENCE) == 0
