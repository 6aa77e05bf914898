"""What a stand-in does with its command line: the job, or handing it over before anything is touched."""

import shlex
from collections.abc import Callable
from contextlib import suppress

import click

from ...errors import ThconvError, for_shell
from ..common.logs import handler, log, print_line
from .command_line import CommandLine, added_options, config_faults, faults_in_kaldi
from .programs import PROGRAMS
from .real_program import RealProgram

_KALDIS_FAULT_STATUS = 255


def stand_in(
    name: str,
    args: list[str],
    before_import: Callable[[list[str]], None],
    run_thconv: Callable[[list[str]], int],
) -> int:
    """Run Kaldi's command line `name args`, and return its exit status."""
    program, real, line = PROGRAMS[name], RealProgram(name, args), CommandLine.split(args)
    handler.program = f"thconv {name}"
    if program.takes_own_options:
        whole = line
        with suppress(ThconvError):
            whole = line.expanded()
        if real.path is None or whole.is_for_thconv_alone(program):
            handler.program = f"thconv {program.command}"
            end = args.index("--") if "--" in args else len(args)
            added = added_options(whole.options + whole.arguments) if args else []
            return run_thconv([program.command, *args[:end], *added, *args[end:]])
    try:
        line = line.expanded()
        line.check(program)
        options = [o if "=" in o else f"{o}=true" for o in line.among(program.network_options)]
        options = [*program.defaults, *options]
        options += added_options(options)
        before_import(options)
        for fault in config_faults(args + options):
            raise fault
        from .job import StandIn

        job = StandIn(program, options, line)
    except Exception as error:  # whatever it is, a bug of ours included, Kaldi may yet do the job
        for fault in (*config_faults(args), *faults_in_kaldi(args)):
            if fault.kind == "unsafe":
                raise fault from None
        reason = error.format_message() if isinstance(error, click.UsageError) else for_shell(error)
        real.take_over(reason or repr(error))
    if job.settings["print_args"]:
        print_line(shlex.join([name, *args]))
    handler.program = f"thconv {program.command}"
    try:
        return job.run()
    except ThconvError as error:
        log.error(error)
        return _KALDIS_FAULT_STATUS
