"""Times compilation, the kernels at ten times the length, and what Python and the command add to them.

Usage: python benchmarks/plans.py [compile] [length] [overhead] [forward]
The default is all. Kaldi must be on PATH.
"""

import subprocess
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from harness import best_in_turns, best_seconds, hardware, print_table
from suite import LAYERS, PASSES

import thconv_cli as thconv
from thconv_cli.backends import get_backend
from thconv_cli.formats.tables import write_table
from thconv_cli.layer.frames import FrameRows

ROOT = Path(__file__).resolve().parents[1]
THCONV = [sys.executable, "-m", "thconv_cli"]
RNG = np.random.default_rng(0)


def model_3x3(filters, height):
    return thconv.ConvolutionModel.from_config(
        f"num-filters-in={filters} num-filters-out={filters} height-in={height} height-out={height} "
        "time-offsets=-1,0,1 height-offsets=-1,0,1"
    )


def request(num_images, num_frames):
    """Input and output lists, by image and then time."""

    def indexes(first, end):
        return np.mgrid[:num_images, first:end, :1].reshape(3, -1).T

    return indexes(-1, num_frames + 1), indexes(0, num_frames)


def command_seconds(*command, repeats=3):
    return best_seconds(partial(subprocess.run, command, check=True, capture_output=True), repeats)


def compilation():
    model = model_3x3(64, 40)
    rows = []
    for size in (10**5, 10**6, 10**7):
        lists = request(100, size // 100)
        orders = (lists, [RNG.permutation(indexes) for indexes in lists])
        repeats = 3 if size < 10**7 else 1
        seconds = [best_seconds(partial(thconv.compile_plan, model, *order), repeats) for order in orders]
        rows.append([f"{size:,}", *(f"{value:.3f}" for value in seconds)])
    print_table(["indexes in each list", "`compile_plan`, in order (s)", "shuffled (s)"], rows)

    driver = subprocess.check_output([ROOT / "tools/kaldi-driver/build.sh"], text=True).strip()
    thconv.write_object(model, "model")
    rows = []
    for form in ("binary", "text", "lines"):
        for name, indexes in zip(("in", "out"), request(100, 10**4), strict=True):
            if form == "lines":
                np.savetxt(name, indexes, "%d")
            else:
                thconv.write_object(indexes, name, binary=form == "binary")
        arguments = ("compile", "model", "in", "out", "plan")
        ours = command_seconds(*THCONV, *arguments, repeats=1)
        kaldi = None if form == "lines" else command_seconds(driver, *arguments, "io", "a", "b", repeats=1)
        rows.append([form, f"{ours:.2f}", f"{kaldi:.2f}" if kaldi else "-"])
    print_table(["a million indexes as", "`thconv compile` (s)", "Kaldi (s)"], rows)


def length():
    """Results are added to existing arrays, since the system would clear fresh ones of this size anew."""
    rows = []
    for name in ("L1", "L2", "L5", "L8", "L9"):
        calls = []
        for layer in (LAYERS[name], replace(LAYERS[name], frames_out=10 * LAYERS[name].frames_out)):
            params, x, dy = layer.operands()
            conv = thconv.Convolution(layer.computation, params)
            calls += [
                partial(conv.forward, x, add_to=np.zeros_like(dy)),
                partial(conv.backward_data, dy, add_to=np.zeros_like(x)),
                partial(conv.backward_params, x, dy),
            ]
        short, long = np.reshape(best_in_turns(calls, rounds=5, repeats=2), (2, -1))
        rows.append([name, *(f"{ratio:.1f}" for ratio in long / short)])
    print_table(["time for 5000 frames ÷ time for 500", *PASSES], rows)


def overhead():
    model = model_3x3(8, 4)
    computation = thconv.compile_plan(model, *request(1, 4)).computation
    conv = thconv.Convolution(computation, np.ones(computation.params_shape))
    x, dy = np.ones(computation.input_shape, np.float32), np.ones(computation.output_shape, np.float32)
    rows = []
    for name, operands in (("forward", [x]), ("backward_data", [dy]), ("backward_params", [x, dy])):
        whole = best_seconds(partial(getattr(conv, name), *operands), 20_000)
        kernel = best_seconds(partial(getattr(conv.kernel, name), *operands, 1), 20_000)
        rows.append([f"`{name}`", f"{kernel * 1e6:.1f}", f"{(whole - kernel) * 1e6:.1f}"])
    print_table(["call on a tiny layer", "kernel (us)", "added by `Convolution` (us)"], rows)


def forward_each(kernel, utterances):
    for frames in utterances:
        kernel.forward(frames, 1)


def forward():
    """The whole command on utterances of 100 to 1000 frames, less the same command on one frame."""
    rows = []
    for filters, height in ((64, 40), (256, 10)):
        model = model_3x3(filters, height)
        params = RNG.standard_normal((model.param_rows, model.param_cols), np.float32)
        frames = RNG.standard_normal((1002, model.input_dim), np.float32)
        lengths = RNG.integers(100, 1001, size=60)
        thconv.write_object(model, "model")
        thconv.write_object(params, "params")
        calls = []
        for name, table in (("ark:one.ark", [1]), ("ark:all.ark", lengths)):
            with write_table(name) as output:
                for number, length in enumerate(table):
                    output.write(f"utt{number}", frames[:length])
            words = (*THCONV, "forward", "model", "params", name, "ark:/dev/null")
            calls.append(partial(subprocess.run, words, check=True, capture_output=True))
        kernel = get_backend().prepare(FrameRows(model).computation, params)
        calls.append(partial(forward_each, kernel, [frames[: length + 2] for length in lengths]))

        start_up, whole, alone = best_in_turns(calls, rounds=8)
        command = whole - start_up
        rates = (f"{lengths.sum() / value:,.0f}" for value in (command, alone))
        rows.append([f"3x3, {filters} filters, height {height}", *rates, f"{alone / command:.2f}"])
    print_table(["layer", "`thconv forward` (frames/s)", "kernel alone (frames/s)", "ratio"], rows)


if __name__ == "__main__":
    parts = {"compile": compilation, "length": length, "overhead": overhead, "forward": forward}
    print(f"{hardware()}, 1 thread\n")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for part in sys.argv[1:] or parts:
            parts[part]()
