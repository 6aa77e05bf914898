"""A command line as Kaldi reads it: options come first, and those of --config files before the others."""

import os
import shlex
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import takewhile
from typing import NamedTuple

from ...errors import ThconvError
from ...formats.streams import is_special
from ..common.config_files import normalize, read_settings, values_of
from .programs import OWN_OPTIONS, Program

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's, that under WSL, and AMD's
_OUTPUT_OPTIONS = "write-* cached-compiler-out"
_INPUT_OPTIONS = "ivectors online-ivectors utt2spk word-symbol-table cached-compiler-in"


class CommandLine(NamedTuple):
    options: list[str]  # without --config
    arguments: list[str]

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
        settings = [setting.argument for setting in read_settings(self.options)]
        return self._replace(options=settings + [o for o in self.options if not is_among(o, "config")])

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
            if not is_among(option, f"{program.network_options} {program.search_options}"):
                raise ThconvError(f"the stand-in does not take {option.partition('=')[0]}")
        if len(self.arguments) not in program.num_arguments:
            counts = " or ".join(map(str, program.num_arguments))
            raise ThconvError(f"there are {len(self.arguments)} arguments, not {counts}")


def config_faults(options: list[str]) -> Iterator[ThconvError]:
    """What is wrong with the files that the --config files name."""
    from ..common.config_names import check_input, check_output  # they load NumPy

    plain = [f"--config={path}" for path in values_of("--config", options) if _is_plain(path)]
    try:
        for setting in read_settings(plain):
            try:
                if is_among(setting.argument, _OUTPUT_OPTIONS):
                    check_output(setting)
                elif is_among(setting.argument, _INPUT_OPTIONS):
                    check_input(setting)
            except ThconvError as fault:
                yield fault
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
