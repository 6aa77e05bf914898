"""What people hand over by mistake, and what to do instead. It is consulted only after reading has failed."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

# What the reader that failed was looking for, if that is known. An object is any of Kaldi's.
Wanted: TypeAlias = Literal["", "object", "network", "config", "text", "arrays"]

_KALDI = rb"(\0B)?\s*"
_BOM = rb"(\xef\xbb\xbf)?"


class _Signature(NamedTuple):
    pattern: bytes  # of the start of the file, or of the place of the fault
    advice: str
    wanted: tuple[Wanted, ...] = ()  # the readers for which this is the wrong file, if not all


_SIGNATURES = (
    _Signature(rb"\x1f\x8b", "gzip data; read it through 'gunzip -c FILE |'"),
    _Signature(
        rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd", "compressed data (bzip2, xz or zstd); unpack it first"
    ),
    _Signature(
        rb"PK\x03\x04[\s\S]{26}[^\0]{0,200}/data\.pkl", "a torch checkpoint; thconv reads Kaldi's files"
    ),
    _Signature(rb"PK\x03\x04", "a zip file; unzip it first"),
    _Signature(rb"[^\0]{1,100}\0[\s\S]{156,255}ustar[ \0]", "a tar file; unpack it first"),
    _Signature(rb"\x89HDF", "an HDF5 file; read it as hdf5:FILE"),
    _Signature(rb"\x93NUMPY", "a NumPy file; in Python, thconv_cli.write_table makes a table of arrays"),
    _Signature(rb"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull`"),
    _Signature(rb"(?i)\s*<(!doctype html|html)", "a web page; the download has probably failed"),
    _Signature(rb"\xff\xfe|\xfe\xff|([ -~]\0){8}|(\0[ -~]){8}", "UTF-16 text; save it as UTF-8"),
    _Signature(
        rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model; give Kaldi's .mdl or .raw file"
    ),
    _Signature(rb"[\s\S]{4}TFL3", "a TFLite model; thconv runs Kaldi's, and the weights of Lyra v0.0.2"),
    _Signature(
        rb"RIFF|fLaC|OggS|ID3|NIST_1A",
        "audio, not features; see `thconv compute-audio --help`",
        ("object", "config", "text", "arrays"),
    ),
    _Signature(rb"(\0B)?\xd6\xfd\xb2\x7e", "an FST or a lattice, which only Kaldi's decoders and tools read"),
    _Signature(
        _KALDI + rb"<(DIMENSION|DiagGMM|FullGMM|SGMM2?)>",
        "a GMM, not a neural network; look under exp/chain or exp/nnet3",
    ),
    _Signature(
        _KALDI + rb"<Nnet>\s+<NumComponents>",
        "an nnet2 model; Kaldi's convert_nnet2_to_nnet3.py converts some",
    ),
    _Signature(
        _KALDI + rb"<(Nnet|AffineTransform|Splice|AddShift)>",
        "an nnet1 model; only nnet3 is supported",
        ("object",),
    ),
    _Signature(
        _KALDI + rb"<IvectorExtractor>",
        "an i-vector extractor; `thconv extract-ivectors` runs it",
        ("network",),
    ),
    _Signature(rb"(\0B)?\s*ContextDependency ", "a decision tree; the model is final.mdl, beside it"),
    _Signature(
        _BOM + rb"(\s|#.*\n)*(input\s+(dim|name)=|[\w-]+-layer\s+\w[\w-]*=)",
        "an xconfig, which has no weights; Kaldi's xconfig_to_configs.py expands it to component lines",
    ),
    _Signature(
        _BOM + rb"(\s|#.*\n)*(input-node|component(-node)?)\s+name=(.*\n)*?\s*(input|output)-node\s",
        "the config of a network, which has no weights; give the trained final.mdl, or see `thconv init`",
        ("network", "config"),
    ),
    _Signature(
        _KALDI + rb"<(Nnet3|TransitionModel)>",
        "a model, not a table; are the arguments in order?",
        ("arrays",),
    ),
    _Signature(
        rb"(\S+ \0B)?\x04[\s\S]{3}\0|(?![-+]?\d+\s)\S+( +\d+)+ *\r?\n",
        "a table of integers, such as alignments, which Python reads with read_table(..., kind='integers')",
        ("arrays",),
    ),
    _Signature(
        rb"[^\s<]\S*[ \t]+(\S+:\d+|[^\0\n]*\||\S+\.\w+)[ \r]*\n",
        "an scp file; read it as scp:FILE",
        ("arrays",),
    ),
    _Signature(rb"[^\s<\0]\S* +(\0B|\[)", "an archive, which is read as ark:FILE", ("network", "text")),
)

# By a pattern of a file that the folder holds.
_FOLDERS = {
    "*.tflite": "it holds {}, as today's Lyra does; thconv needs the weights of v0.0.2, in its wavegru",
    "*_conv1d_bias.raw.gz": "it holds Lyra's weights, such as {}, which `thconv condition` runs",
    "final.mdl": "did you mean {}?",
    "final.raw": "did you mean {}?",
    "*/final.mdl": "did you mean {}?",
    "feats.scp": "did you mean scp:{}?",
}


def identify(wanted: Wanted, *places: bytes) -> str:
    """Advice, such as "this is a zip file; unzip it first", if the bytes at any of these places are known."""
    for pattern, advice, readers in _SIGNATURES:
        if (not readers or wanted in readers) and any(re.match(pattern, data) for data in places):
            return f"this is {advice}"
    return ""


def about_bytes(wanted: Wanted, *places: bytes) -> str:
    """The same, as the end of a message."""
    return (advice := identify(wanted, *places)) and f"; {advice}"


def about_folder(path: str | os.PathLike[str]) -> str:
    """The end of a message about a folder that was given in place of something else."""
    for pattern, advice in _FOLDERS.items():
        if found := min(Path(path).glob(pattern), default=None):
            return "; " + advice.format(found)
    return ""


def about_columns(found: int, wanted: int, num_rows: int) -> str:
    """The end of a message about features of the wrong width."""
    if abs(found - wanted) == 3:
        return f". Pitch features are 3 columns: were they {'appended' if found > wanted else 'left out'}?"
    if num_rows == wanted:
        return ". Is the matrix transposed? A row is a frame"
    if (found, wanted) in ((13, 40), (16, 43), (13, 43)):
        return ". These look like plain MFCCs, and the model like one for those of mfcc_hires.conf"
    if 3 * min(found, wanted) == max(found, wanted):
        return f". Deltas triple the columns: were they {'added' if found > wanted else 'left out'}?"
    return ""
