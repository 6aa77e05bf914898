"""Lyra's weight files.

A layer is four files, PREFIX_LAYER_{weights,fixed16_weights,mask,bias}.raw.gz. Each is the gzip of a bare
little-endian array, row-major. None holds a shape: there are as many rows as the bias has values.
Lyra's exponent bits are in its source code. A stack with others states them in PREFIX_exponent_bits.txt.
"""

import gzip
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..errors import Option, ThconvError, located
from ..formats.claims import note_use
from ..formats.folders import member, unquoted
from ..formats.limits import check_limit
from ..formats.names import parse_input
from ..formats.streams import open_outputs
from ..formats.text import numbered_lines
from ..formats.tokens import open_reader
from .architecture import DEFAULT_PREFIX, LAYERS, ExponentBits
from .number_formats import MAX_EXPONENT_BITS, exponent_bits_by_layer, fraction_bits, to_fixed16

Folder: TypeAlias = str | os.PathLike[str]

FILE_TYPES = {"weights": "<f4", "fixed16_weights": "<i2", "mask": "<f4", "bias": "<f4"}
_MAX_VALUES = 1 << 26  # of a file; those of the released model have up to 3 million
_SAMPLE_SIZE = 65536  # values of a file that are enough to tell its exponent bits


def find_prefixes(folder: Folder) -> list[str]:
    """The prefixes of the stacks in a folder."""
    ending = _path(folder, "", LAYERS[0].name, "bias").name
    return sorted(path.name.removesuffix(ending) for path in Path(folder).glob(f"*{ending}"))


def stored_exponent_bits(folder: Folder, prefix: str = DEFAULT_PREFIX) -> list[int | None]:
    """The exponent bits that each layer's fixed16 weights were written with, judged by its float weights.

    None for a layer that lacks either file, or whose weights are too small to tell.
    """
    return [_judge_exponent_bits(folder, prefix, spec.name) for spec in LAYERS]


def _judge_exponent_bits(folder: Folder, prefix: str, name: str) -> int | None:
    try:
        for most in _SAMPLE_SIZE, None:
            if (fixed := _read_array(folder, prefix, name, "fixed16_weights", most)).any():
                break
        floats = _read_array(folder, prefix, name, "weights", most)
    except ThconvError:
        return None
    if floats.size != fixed.size:
        return None
    largest = np.abs(fixed, dtype=np.int32).argmax()
    fitting = [
        bits
        for bits in range(MAX_EXPONENT_BITS + 1)
        if to_fixed16(floats[largest], 2.0 ** fraction_bits(bits)) == fixed[largest]
    ]
    return fitting[0] if len(fitting) == 1 else None


def _path(folder: Folder, prefix: str, name: str, kind: str) -> Path:
    return Path(folder, f"{prefix}_{name}_{kind}.raw.gz")


def _note_path(folder: Folder, prefix: str) -> Path:
    return Path(folder, f"{prefix}_exponent_bits.txt")


def read_exponent_bits(folder: Folder, prefix: str) -> list[int] | None:
    """The 18 exponent bits that the folder states, if it does."""
    if not os.path.lexists(path := _note_path(folder, prefix)):
        return None
    path = member(path, Path(folder))
    with unquoted(path), open_reader(path) as reader:
        words = [word for _, line in numbered_lines(reader) for word in line.replace(",", " ").split()]
        with located(str(path)):
            numbers: list = [int(word) if re.fullmatch("[0-9]{1,2}", word) else word for word in words]
            return [number for pair in exponent_bits_by_layer(numbers) for number in pair]


def check_prefix(folder: Folder, prefix: str) -> None:
    if not os.path.isdir(folder):
        raise ThconvError(f"{folder} is not a folder: wanted the one that holds Lyra's *.raw.gz files")
    if not (prefixes := find_prefixes(folder)):
        raise ThconvError(f"{folder} has no Lyra stack", advice=_what_else(Path(folder)))
    if prefix not in prefixes:
        raise ThconvError(
            f"{folder} has no stack with the prefix {prefix}, only with {', '.join(prefixes)}",
            advice=f"give {Option('prefix', prefixes[0])}",
        )


def _what_else(folder: Path) -> str:
    """Advice about a folder that holds no stack."""
    if found := min(folder.glob("*/" + _path("", "*", LAYERS[0].name, "bias").name), default=None):
        return f"did you mean {found.parent}?"
    models = [path for name in ("final.mdl", "final.raw", "*/final.mdl") for path in folder.glob(name)]
    if models:
        return f"{models[0]} is a Kaldi model, which `thconv compute` runs"
    if found := min(folder.glob("*.tflite"), default=None):
        return f"it holds {found}, as today's Lyra does; thconv needs the folder wavegru of v0.0.2"
    return f"no file there is named {_path('', '*', LAYERS[0].name, 'bias')}"


def _read_array(folder: Folder, prefix: str, name: str, kind: str, most: int | None = None) -> np.ndarray:
    path, dtype = _path(folder, prefix, name, kind), np.dtype(FILE_TYPES[kind])
    note_use(parse_input(path), writing=False)
    try:
        with gzip.open(path) as file:
            raw = file.read((most or _MAX_VALUES + 1) * dtype.itemsize)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ThconvError(f"layer {name}: cannot read {path}: {reason}") from error
    check_limit(f"layer {name}: the number of values in {path}", len(raw) // dtype.itemsize, _MAX_VALUES)
    if not raw or len(raw) % dtype.itemsize:
        raise ThconvError(f"layer {name}: {path} holds {len(raw)} bytes, which is no array of {dtype.name}")
    return np.frombuffer(raw, dtype)


def read_layer(folder: Folder, prefix: str, name: str, weights_kind: str) -> tuple[np.ndarray, ...]:
    weights, bias, mask = (_read_array(folder, prefix, name, kind) for kind in (weights_kind, "bias", "mask"))
    if weights.size % bias.size or mask.size != weights.size:
        raise ThconvError(
            f"layer {name}: {_path(folder, prefix, name, '*')} hold {weights.size} {weights_kind}, "
            f"{mask.size} mask values and {bias.size} biases, but there must be one mask value for each "
            "weight and one row of weights for each bias"
        )
    return weights.reshape(bias.size, -1), bias, mask.reshape(bias.size, -1)


def write_stack(
    folder: Folder, prefix: str, arrays: Mapping[tuple[str, str], np.ndarray], bits: Sequence[ExponentBits]
) -> None:
    """`arrays` is by layer and kind of file. No file is replaced until all have been written."""
    contents = {
        _path(folder, prefix, name, kind): gzip.compress(array.astype(FILE_TYPES[kind]).tobytes(), 6, mtime=0)
        for (name, kind), array in arrays.items()
    }
    note = _note_path(folder, prefix)
    if list(bits) != exponent_bits_by_layer(None) or os.path.lexists(note):
        lines = [
            f"{pair.weights} {pair.inputs}  # {spec.name}\n" for spec, pair in zip(LAYERS, bits, strict=True)
        ]
        contents[note] = "".join(["# Exponent bits: weights, then inputs\n", *lines]).encode()
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ThconvError(f"cannot write {folder}: {error.strerror}") from error
    with open_outputs(list(contents)) as outputs:
        for output, data in zip(outputs, contents.values(), strict=True):
            output.write(data)
