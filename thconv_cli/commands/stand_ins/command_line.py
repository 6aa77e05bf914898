"""A command line as Kaldi reads it: options come first, and those of --config files before the others."""

import os
import shlex
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product, takewhile
from pathlib import Path
from typing import NamedTuple

from ...errors import ThconvError
from ...formats.streams import is_special
from ..common.config_files import Setting, normalize, read_settings, values_of
from .programs import OWN_OPTIONS, PART_OPTIONS, Program

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's, that under WSL, and AMD's
_OUTPUT_OPTIONS = "write-* cached-compiler-out"
_INPUT_OPTIONS = "ivectors online-ivectors utt2spk word-symbol-table cached-compiler-in"
_EXTRACTOR_PARTS = "lda-matrix diag-ubm ivector-extractor splice-config"  # those that are not in PART_OPTIONS


class CommandLine(NamedTuple):
    options: list[str]  # without --config
    arguments: list[str]
    settings: tuple[Setting, ...] = ()  # the lines of configs, from which the first options came

    @classmethod
    def split(cls, args: list[str]) -> "CommandLine":
        options = list(takewhile(lambda word: word.startswith("--") and word != "--", args))
        arguments = args[len(options) :]
        return cls(options, arguments[arguments[:1] == ["--"] :])

    def expanded(self) -> "CommandLine":
        """With the lines of its --config files. Those can be read again afterwards."""
        for path in filter(None, values_of("--config", self.options)):
            if not _is_plain(path):
                raise ThconvError(f"--config={path} is not a plain file")
        settings, typed = read_settings(self.options), [o for o in self.options if not is_among(o, "config")]
        return CommandLine([one.argument for one in settings] + typed, self.arguments, tuple(settings))

    def part(self, name: str) -> Path | None:
        """The file that the last option of this name gives as a part of the model."""
        from ..common.config_names import part_named  # it loads NumPy

        if typed := [option for option in self.options[len(self.settings) :] if is_among(option, name)]:
            if (path := typed[-1].partition("=")[2]) and not _is_plain(path):
                raise ThconvError(f"{typed[-1]} is not a plain file")
            return Path(path) if path else None
        settings = [setting for setting in self.settings if is_among(setting.argument, name)]
        return part_named(settings[-1]) if settings else None

    def among(self, names: str) -> list[str]:
        return [option for option in self.options if is_among(option, names)]

    def is_for_thconv_alone(self, program: Program) -> bool:
        """Whether it has an option that Kaldi lacks, or a form: `--name value`, or options at the end."""
        has_other_form = len(self.arguments) > max(program.num_arguments) and (
            any("=" not in option for option in self.options)
            or any(word.startswith("--") for word in self.arguments)
        )
        return program.takes_own_options and bool(has_other_form or self.among(OWN_OPTIONS))

    def check(self, program: Program) -> None:
        for option in self.options:
            if not is_among(option, program.options):
                raise ThconvError(f"the stand-in does not take {option.partition('=')[0]}")
        if len(self.arguments) not in program.num_arguments:
            counts = " or ".join(map(str, program.num_arguments))
            raise ThconvError(f"there are {len(self.arguments)} arguments, not {counts}")


def config_faults(options: list[str]) -> Iterator[ThconvError]:
    """What is wrong with the files that the --config files name."""
    plain = [f"--config={path}" for path in values_of("--config", options) if _is_plain(path)]
    try:
        yield from _faults(read_settings(plain))
    except ThconvError as fault:
        yield fault


def faults_in_kaldi(options: list[str]) -> Iterator[ThconvError]:
    """Likewise for what Kaldi's program would make of those files, and of the extractor's config."""
    settings = [setting for path in values_of("--config", options) for setting in _as_kaldi_reads(path)]
    *_, path = "", *values_of("--ivector-extraction-config", [one.argument for one in settings] + options)
    return _faults(settings + _as_kaldi_reads(path))


def _as_kaldi_reads(path: str) -> list[Setting]:
    """Only a line feed ends a line, and a NUL is no fault. So Kaldi may find a command where we find none."""
    if not (_is_plain(path) and os.access(path, os.R_OK)):
        return []
    lines = os.fsdecode(Path(path).read_bytes()).split("\n")
    parts = (line.partition("#")[0].replace("\0", "").partition("=") for line in lines)
    return [
        Setting(f"{name.strip()}={value.strip()}", f"{path}, line {number}", Path(path))
        for number, (name, _, value) in enumerate(parts, 1)
    ]


def _faults(settings: list[Setting]) -> Iterator[ThconvError]:
    from ..common.config_names import check_input, check_output, check_part  # they load NumPy

    checks = {
        _OUTPUT_OPTIONS: check_output,
        _INPUT_OPTIONS: check_input,
        f"{PART_OPTIONS} {_EXTRACTOR_PARTS}": check_part,
    }
    for setting, (names, check) in product(settings, checks.items()):
        try:
            if is_among(setting.argument, names):
                check(setting)
        except ThconvError as fault:
            yield fault


def _is_plain(path: str) -> bool:
    return os.path.isfile(path) and not is_special(path)


def is_among(option: str, names: str) -> bool:
    """`names` are parted by spaces, and one that ends in `*` stands for all that start so."""
    given = normalize(option.partition("=")[0])
    return any(
        given.startswith(f"--{name[:-1]}") if name.endswith("*") else given == f"--{name}"
        for name in names.split()
    )


def added_options(options: list[str]) -> list[str]:
    """What follows the network's `options`, and so wins: THCONV_OPTIONS, and a milder --use-gpu=yes."""
    try:
        added = shlex.split(os.environ.get("THCONV_OPTIONS", ""))
    except ValueError as error:
        raise ThconvError(f"THCONV_OPTIONS cannot be split into words: {error}") from None
    added = [setting.argument for setting in read_settings(added)] + added
    *_, wanted = "no", *values_of("--use-gpu", options + added)
    if wanted in ("yes", "optional"):  # recipes say yes to a CPU build of Kaldi too, which ignores it
        return [*added, f"--use-gpu={'optional' if _may_have_gpu() else 'no'}"]
    return added


def _may_have_gpu() -> bool:
    """Asking torch takes seconds, which a job on a machine with no GPU should not pay."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(map(os.path.exists, _GPU_DRIVERS)) and find_spec("torch") is not None
