"""How many live callers one core keeps up with, from PCM bytes to scores: a folder's pool beside Kaldi.

    python benchmarks/live_audio.py [--repeats=3] [--endurance] VOSK-FOLDER SPEECH.wav

The callers are those of callers.py, and each speaks a stretch of SPEECH.wav. A count is the speech computed
over the CPU time taken. Kaldi runs compute-mfcc-feats, ivector-extract-online2 and its looped network on the
same calls, and each program's start-up is taken off. --endurance adds an hour's call and 10,000 callers.
Needs Kaldi on PATH, a C++ compiler, and Linux.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
from audio import run
from callers import ragged_ticks
from harness import hardware, print_table
from processes import FRAMES_A_SECOND, _looped

import thconv_cli as thconv

LINES, SECONDS = 24, 12
PRECISIONS = "float", "fixed16"
STAGES = "Features", "i-vectors", "Network"
Ticks = list[tuple[dict[int, bytes], list[int]]]


def calls(speech: np.ndarray, rate: int, num_lines: int, seconds: float) -> Iterator[tuple[dict, list[int]]]:
    """For each push, the PCM of each caller, and the callers who have hung up."""
    places, shift = {}, rate // FRAMES_A_SECOND
    for sizes, endings in ragged_ticks(num_lines, seconds):
        pieces = {}
        for key, size in sizes.items():
            start = places.get(key, 7919 * key)
            places[key] = start + size * shift
            pieces[key] = speech.take(np.arange(start, places[key]), mode="wrap").tobytes()
        yield pieces, endings


def serve(model: thconv.ModelFolder, rate: int, ticks: Ticks) -> tuple[list[float], Counter]:
    """The seconds of each push, and of each stage."""
    pool, times, stages = model.stream_pool(rate), [], Counter()

    def timed(stage: str, call: Callable) -> Callable:
        def wrapper(*arguments: object) -> object:
            start, result = time.process_time(), call(*arguments)
            stages[stage] += time.process_time() - start
            return result

        return wrapper

    streams = pool._streams
    streams.given = timed("Features", streams.given)
    streams._raw_features = timed("Features", streams._raw_features)
    streams._normalized = timed("Features", streams._normalized)
    streams._new_ivectors = timed("i-vectors", streams._new_ivectors)
    streams._network.advance = timed("Network", streams._network.advance)
    for pieces, endings in ticks:
        start = time.process_time()
        pool.push(pieces, finish=endings)
        times.append(time.process_time() - start)
    return times, stages


def write_calls(ticks: Ticks, rate: int) -> None:
    """In the working folder, the lists `all` and `none`. The second has only a moment of one call."""
    recordings: dict[int, bytes] = {}
    for pieces, _ in ticks:
        for key, piece in pieces.items():
            recordings[key] = recordings.get(key, b"") + piece
    for name, own in (("all", recordings), ("none", {-1: recordings[0][: rate // 5]})):
        for key, data in own.items():
            soundfile.write(f"{key}.wav", np.frombuffer(data, np.int16), rate)
        Path(f"{name}.scp").write_text("".join(f"{key} {key}.wav\n" for key in own))
        Path(f"{name}.spk2utt").write_text("".join(f"{key} {key}\n" for key in own))


def kaldi_seconds(model: thconv.ModelFolder) -> np.ndarray:
    """Those of each stage. The working folder has the calls, and a link `model`."""
    files = model.front_end.extractor.files._asdict().items()
    extractor = " ".join(f"--{key.replace('_', '-')}=model/ivector/{Path(file).name}" for key, file in files)
    commands = (
        "compute-mfcc-feats --config=model/conf/mfcc.conf --allow-downsample scp:{0}.scp ark:{0}.feats",
        f"ivector-extract-online2 {extractor} --max-count=100 ark:{{0}}.spk2utt ark:{{0}}.feats ark:{{0}}.iv",
        f"{_looped()} --frame-subsampling-factor={model.network.frame_subsampling_factor} "
        f"--frames-per-chunk={model.cutting().options.frames_per_chunk} --online-ivectors=ark:{{0}}.iv "
        "--online-ivector-period=10 model/am/final.mdl ark:{0}.feats ark:/dev/null",
    )
    return np.array([[run(one.format(name)).seconds for one in commands] for name in ("all", "none")])


def print_speeds(models: dict[str, thconv.ModelFolder], speech: np.ndarray, rate: int, repeats: int) -> None:
    ticks = list(calls(speech, rate, LINES, SECONDS))
    audio = sum(len(piece) for pieces, _ in ticks for piece in pieces.values()) / 2 / rate
    write_calls(ticks, rate)
    for model in models.values():
        serve(model, rate, ticks[:5])  # the weights are packed now
    turns = [
        (kaldi_seconds(models["float"]), *(serve(model, rate, ticks) for model in models.values()))
        for _ in range(repeats)
    ]
    kaldi, *ours = zip(*turns, strict=True)
    theirs = np.subtract(*np.min(kaldi, 0))
    rows = [
        ("Kaldi", f"{audio / theirs.sum():.0f}", "", *(f"{s / theirs.sum():.0%}" for s in theirs), "", "")
    ]
    for name, results in zip(models, ours, strict=True):
        times, stages = min(results, key=lambda result: sum(result[0]))
        total, shares = sum(times), [stages[stage] / sum(times) for stage in STAGES]
        rows.append(
            (
                name,
                f"{audio / total:.0f}",
                f"**{theirs.sum() / total:.2f}**",
                *(f"{share:.0%}" for share in (*shares, 1 - sum(shares))),
                "{:.1f} / {:.1f}".format(*1e3 * np.percentile(times, [50, 99])),
            )
        )
    print(f"{LINES} ragged lines, {audio:.0f} s of speech, a push every 240 ms. {hardware()}\n")
    print_table(("", "Streams", "Times Kaldi", *STAGES, "The rest", "A push, ms: median / p99"), rows)


def print_memory(model: thconv.ModelFolder, speech: np.ndarray, rate: int) -> None:
    """What discarding the streams frees, once the oldest have filled their windows of CMVN."""
    rows = []
    for num_lines in (LINES, 10 * LINES):
        pool, ticks = model.stream_pool(rate), list(calls(speech, rate, num_lines, 8))[:-2]
        for number, (pieces, endings) in enumerate(ticks):
            if number == len(ticks) - 3:  # every stream has a piece after this, which renews all its arrays
                tracemalloc.start()
            pool.push(pieces, finish=endings)
        count, (held, peak) = len(pool), tracemalloc.get_traced_memory()
        for key in pool:
            pool.discard(key)
        freed = held - tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        rows.append((num_lines, count, *(f"{size / count / 1e3:.0f}" for size in (freed, peak))))
    print_table(("Lines", "Streams", "kB a stream, between pushes", "and at a push's peak"), rows)


def print_endurance(model: thconv.ModelFolder, speech: np.ndarray, rate: int) -> None:
    def megabytes() -> str:
        return f"{int(Path('/proc/self/statm').read_text().split()[1]) * resource.getpagesize() / 1e6:.1f}"

    pool, hour, callers = model.stream_pool(rate), [], []
    for second in range(3600):
        pool.push({"long": speech.take(np.arange(rate) + second * rate, mode="wrap")})
        hour.append(megabytes())
    pool.finish("long")
    piece = speech[: rate // 10].tobytes()
    for first in range(0, 10_000, 25):  # each speaks in two pushes
        pool.push(dict.fromkeys(range(max(0, first - 25), first + 25), piece), finish=list(pool))
        callers.append(megabytes())
    rows = [
        (name, sizes[len(sizes) // 10], sizes[-1])
        for name, sizes in (("An hour's call", hour), ("10,000 callers", callers))
    ]
    print_table(("Resident MB", "After a tenth", "At the end"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--endurance", action="store_true")
    parser.add_argument("folder", type=Path, metavar="VOSK-FOLDER")
    parser.add_argument("speech", metavar="SPEECH.wav")
    args = parser.parse_args()
    (speech, rate), folder = soundfile.read(args.speech, dtype="int16"), args.folder.resolve()
    models = {name: thconv.read_model_folder(folder, precision=name) for name in PRECISIONS}
    if not models["float"].front_end.extractor or speech.ndim > 1:
        sys.exit("The folder must have i-vectors, and the speech one channel")
    if args.endurance:  # first, or memory that the others have freed could hide a leak
        print_endurance(models["fixed16"], speech, rate)
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.symlink(folder, "model")
        print_speeds(models, speech, rate, args.repeats)
    print_memory(models["fixed16"], speech, rate)


if __name__ == "__main__":
    main()
