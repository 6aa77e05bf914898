"""Kaldi's option style on top of click, and the options that commands share.

A command's module defines `main`:

    @command(example="thconv forward conv.config params.mat scp:feats.scp ark:out.ark")
    @click.option("--bias", type=INPUT, help="A vector to add.")
    @flag("--exp", help="Exponentiate the result.")
    @compute_options
    @click.argument("rspecifier", type=INPUT)
    def main(bias: str | None, exp: bool, rspecifier: str, options: BackendOptions) -> None: ...

Every file or table on the command line has the type INPUT or OUTPUT, so that an output that is also an
input, or a second use of stdin, is refused before any work starts.
"""

import logging
import re
import shlex
from collections.abc import Callable
from functools import cache, partial, reduce, wraps
from math import isfinite
from typing import Any, TypeAlias, TypedDict

import click

from ...backends import ALGORITHMS, BACKENDS, GPU_CHOICES, PRECISIONS
from ...formats.claims import declare_input, declare_output
from ...formats.folders import OutsidePath, outside_fault
from ...formats.limits import MAX_THREADS
from ...formats.names import Filename, parse_input, parse_output
from ...formats.tables.specifiers import is_specifier, parse_rspecifier, parse_wspecifier
from ...formats.text import did_you_mean
from .config_files import Setting, normalize
from .config_names import check_input, check_output, part_named
from .logs import log, print_line

Decorator: TypeAlias = Callable[[Any], Any]

_TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class _Boolean(click.ParamType):
    name = "bool"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> bool:
        if (truth := _TRUTH.get(str(value).lower())) is None:
            self.fail(f"expected true or false, found '{value}'", param, ctx)
        return truth

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        return click.Choice(["true", "false"]).shell_complete(ctx, param, incomplete)


class _Number(click.ParamType):
    """Unlike `float`, it refuses inf and nan."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = click.FLOAT.convert(value, param, ctx)
        if not isfinite(number):
            self.fail(f"expected a finite number, found '{value}'", param, ctx)
        return number


class _File(click.ParamType):
    """An extended file name or a table. As in Kaldi, an option set to nothing is not given."""

    name = "file"

    def __init__(self, declare: Callable[[str], None]) -> None:
        self._declare = declare

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str | None:
        if value == "" and isinstance(param, click.Option):
            return None
        if not (ctx and ctx.resilient_parsing):
            self._declare(value)
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        return click.Path().shell_complete(ctx, param, incomplete)


def _declare_input(text: Filename) -> None:
    is_table = isinstance(text, str) and is_specifier(text)
    declare_input(parse_input(parse_rspecifier(str(text)).filename if is_table else text))


def _declare_output(text: str) -> None:
    if not is_specifier(text):
        declare_output(parse_output(text))
    elif (specifier := parse_wspecifier(text)).form == "scp":
        declare_input(parse_input(specifier.filename))  # it lists where the entries go
    else:
        declare_output(parse_output(specifier.filename))
        if specifier.script is not None:
            declare_output(parse_output(specifier.script))


BOOL = _Boolean()
NUMBER = _Number()
INPUT = _File(_declare_input)
PART = _File(_declare_input)  # of a model: an input that a --config file may name wherever it lies
OUTPUT = _File(_declare_output)


class KaldiCommand(click.Command):
    """Takes a bare `--binary` as `--binary=true`, and the lines of --config files before the command line."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args and not ctx.resilient_parsing:
            click.echo(self.get_help(ctx), err=True)
        options = {name: param for param in self.params for name in param.opts if name.startswith("--")}
        settings: list[Setting] = ctx.meta.get("settings", [])
        end = args.index("--") if "--" in args else len(args)
        head = _config_arguments(settings, options, ctx) + args[:end]
        flags = {name for name, param in options.items() if param.type is BOOL}
        spelt_out = [f"{word}=true" if normalize(word) in flags else word for word in head]
        ctx.meta["command_line"] = f"{ctx.command_path} {shlex.join(args)}"
        return super().parse_args(ctx, spelt_out + args[end:])

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params.pop("print_args"):
            print_line(ctx.meta["command_line"])
        if ctx.params.pop("verbose") > 0:
            log.setLevel(logging.DEBUG)
        return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List options by group, as they are typed: `--name=VALUE`, and `--name[=BOOL]`."""
        groups: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                usage = re.sub(r"(?<!,) ", "=", record[0].replace(" BOOL", "[=BOOL]"))
                title = _COMMON if "--help" in param.opts else getattr(param, "group", "Options")
                groups.setdefault(title, []).append((usage, record[1]))
        for title in filter(groups.get, groups):
            with formatter.section(title):
                formatter.write_dl(groups[title])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in (self.epilog or "").strip().splitlines():
                formatter.write(f"  {line.strip()}\n")  # never wrapped, so that it can be pasted


def _config_arguments(
    settings: list[Setting], options: dict[str, click.Parameter], ctx: click.Context
) -> list[str]:
    """The lines as arguments. A PART becomes a default, which is looked for only if none is typed."""
    arguments, parts = [], {}
    for setting in settings:
        try:
            _check_setting(setting, options, ctx)
        except click.UsageError:
            if isinstance(setting.config, OutsidePath):
                raise outside_fault(setting.config) from None
            raise
        param = options[setting.name]
        if param.type is PART:
            parts[str(param.name)] = cache(partial(part_named, setting))
            continue
        if isinstance(param.type, _File):
            (check_output if param.type is OUTPUT else check_input)(setting)
        arguments.append(setting.argument)
    ctx.default_map = parts
    return arguments


def _check_setting(setting: Setting, options: dict[str, click.Parameter], ctx: click.Context) -> None:
    """Refuse a bad line of a --config file here, where its place is still known."""
    name, equals, value = setting.argument.partition("=")
    if len(words := name.split(None, 1)) > 1:
        raise click.UsageError(f"{setting.place}: expected one option a line, written {words[0]}=VALUE")
    param = options.get(normalize(name))
    if param is None or param.name == "config":
        problem = (
            f"'{name}' is not an option that it can set{did_you_mean(name, set(options) - {'--config'})}"
        )
        raise click.UsageError(f"{setting.place}: {problem}")
    if not equals and param.type is not BOOL:
        raise click.UsageError(f"{setting.place}: expected {name}=VALUE")
    if equals and not isinstance(param.type, _File):
        try:
            param.type.convert(value, param, ctx)
        except click.BadParameter as error:
            raise click.UsageError(f"{setting.place}: {error.format_message()}") from None


def flag(name: str, *, default: bool = False, help: str = "", **more: Any) -> Decorator:
    """A boolean option: bare, or with `=true` or `=false`."""
    return click.option(name, type=BOOL, default=str(default).lower(), help=help, **more)


def combined(*decorators: Decorator) -> Decorator:
    """One decorator for many, in the order in which they would be written."""
    return lambda function: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


def group(title: str, *options: Decorator, into: str = "") -> Decorator:
    """Options that stand together in --help. With `into`, their values come as one dict of that name."""

    def decorate(function: Any) -> Any:
        declared = combined(*options)(lambda: None).__click_params__
        for param in declared:
            param.group = title

        @wraps(function)
        def gathered(**arguments: Any) -> Any:
            values = {
                param.name: arguments.pop(param.name) for param in declared if into and param.expose_value
            }
            return function(**arguments, **({into: values} if into else {}))

        gathered.__click_params__ = [*getattr(function, "__click_params__", []), *declared]  # type: ignore[attr-defined]
        return gathered

    return decorate


def command(*, example: str) -> Callable[[Callable[..., Any]], click.Command]:
    """Make a subcommand. It may return its exit status. `example` is one command line or several."""

    def decorate(function: Callable[..., Any]) -> click.Command:
        made = click.command(cls=KaldiCommand, epilog=example)(function)
        made.params += reversed(_common_options(lambda: None).__click_params__)
        return made

    return decorate


_COMMON, _SPEED = "Options of every command", "Speed"
_common_options = group(
    _COMMON,
    click.option(
        "--config",
        metavar="FILE",
        multiple=True,
        expose_value=False,
        shell_complete=INPUT.shell_complete,
        help="Read options from a file, one --name=value a line. The command line wins.",
    ),
    flag("--print-args", default=True, help="Echo the command line to stderr."),
    click.option("--verbose", type=int, default=0, metavar="N", help="With 1 or more, log more detail."),
)

binary_option = flag("--binary", default=True, help="Write single files in binary, not text.")
strict_option = flag("--strict", help="Stop at an utterance that would be skipped, or a non-finite result.")

precision_option = group(
    _SPEED,
    click.option(
        "--precision",
        type=click.Choice(list(PRECISIONS)),
        default="float",
        help="The number format: fixed16 multiplies 16-bit integers, which is faster and less exact.",
    ),
)


class BackendOptions(TypedDict):
    """Keyword arguments for `get_backend`, and for whatever else takes `num_threads`."""

    backend: str
    algorithm: str
    use_gpu: str
    num_threads: int
    allow_tf32: bool


def _choice(name: str, choices: tuple[str, ...], help: str) -> Decorator:
    return click.option(name, type=click.Choice(choices), default=choices[0], help=help)


compute_options = group(
    _SPEED,
    click.option(
        "--num-threads",
        type=click.IntRange(1, MAX_THREADS),
        default=1,
        metavar="N",
        help="How many cores to use, those of NumPy's BLAS included.",
    ),
    _choice(
        "--backend", BACKENDS, "What does the arithmetic: auto is native on the CPU, and torch on a GPU."
    ),
    _choice(
        "--algorithm",
        ALGORITHMS,
        "The method of convolution: auto chooses for each layer, and winograd is used wherever it applies.",
    ),
    _choice(
        "--use-gpu",
        GPU_CHOICES,
        "Run on a GPU, through torch: optional falls back to the CPU, and wait waits for a free GPU.",
    ),
    flag("--allow-tf32", help="On a GPU, multiply with 10-bit fractions: faster, and less exact."),
    into="options",
)
