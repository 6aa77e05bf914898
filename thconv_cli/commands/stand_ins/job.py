"""A stand-in's job. Making one finds every reason to refuse it, and uses up no input."""

import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import click

from ...errors import ThconvError
from ...formats.names import parse_input
from ...formats.streams import is_special
from ...formats.tables import read_table, write_table
from ...formats.tables.specifiers import is_specifier, parse_rspecifier, parse_wspecifier
from ...formats.tokens import open_reader
from ...network.compiled.model import NetworkOptions
from ...network.job.ivectors import IvectorTables
from ...network.job.job import Job
from ...network.network import read_network
from ...network.offline.chunks import BatchOptions, Cutting, XvectorOptions, cutting_of
from ...nnet3.nnet import Nnet
from ..common.config_files import normalize
from ..common.logs import log
from ..common.loop import Utterances
from ..common.nnet3_options import IvectorOptions, check_neighbours, ignored, open_ivectors
from ..common.options import INPUT, NUMBER, BackendOptions, KaldiCommand, flag
from .command_line import CommandLine
from .decoder import Search, decode
from .programs import Program

_INHERITED_IN_COMMAND = re.compile(r"/(dev|proc/self)/fd/[0-9]+.*\|\s*$", re.DOTALL)


class StandIn:
    def __init__(self, program: Program, options: list[str], line: CommandLine) -> None:
        """`options` are the network's: those of `line`, with what is added to them."""
        self._program, self._audio, arguments = program, None, line.arguments
        search_options = line.among(program.search_options)
        if program.audio_options:
            from .audio import Audio

            self._audio = Audio(line)
            arguments = [*arguments[:2], *arguments[3:]]  # without spk2utt
            search_options.append("--allow-partial=true")
        model, *graph, feats = arguments[: 3 if program.decoder else 2]
        outputs = arguments[2 + len(graph) :]
        files = [model, feats, "ark:/dev/null" if graph else outputs[0]]
        self._context = _parser(program).make_context("thconv", [*options, "--", *files])
        self.settings = self._context.params
        self._check_settings()
        for text in (*options, *line.arguments[1 : -len(outputs)]):
            if _INHERITED_IN_COMMAND.search(text):
                raise ThconvError(f"the command in '{text}' reads a stream that thconv would not pass on")
        decoder = self._find_decoder(graph[0]) if graph else None
        nnet, wanted = _read_model(model), self._picked(NetworkOptions.__annotations__)
        if program.command != "compute-xvector":
            is_chain = nnet.priors is not None and not len(nnet.priors)
            wanted["use_priors"] &= not is_chain
            wanted["acoustic_scale"] = 1.0 if decoder else wanted["acoustic_scale"]
        network = read_network(nnet, **wanted, **self._picked([*BackendOptions.__annotations__, "precision"]))
        if self._audio:
            self._job = self._audio.load(network, self._cutting(), model)
        else:
            self._job = Job(network, self._cutting())
            ivectors, online = (self.settings.get(name) and {} for name in ("ivectors", "online_ivectors"))
            period = self.settings.get("online_ivector_period", 0)
            IvectorTables(ivectors, None, online, period).check_against(network.ivector_dim, nnet.name)
        self._search = None
        if decoder:
            assert nnet.acoustic_model  # or it would have been refused for want of priors
            if nnet.num_pdfs != (dim := network.output_dim):
                raise ThconvError(f"{nnet.name} has {nnet.num_pdfs} pdfs, but its network has {dim} outputs")
            command = [decoder, *search_options, f"--acoustic-scale={self.settings['acoustic_scale']}"]
            step = self.settings["frame_subsampling_factor"]
            self._search = Search(command, nnet.acoustic_model.transitions, graph[0], outputs, step)

    def run(self) -> int:
        """Do it, once, and return Kaldi's exit status."""
        settings = self.settings
        if settings["verbose"] > 0:
            log.setLevel(logging.DEBUG)
        log.info(f"Backend: {self._job.backend.description}")
        with ExitStack() as closer:
            if self._program.command != "compute-xvector":
                with self._context:
                    check_neighbours(settings["model"], settings["frame_subsampling_factor"])
            if self._audio and self._search:
                return self._audio.decode(self._search, settings["strict"])
            work = self._job.work(open_ivectors(closer, **self._picked(IvectorOptions.__annotations__)))
            if self._search:
                return decode(self._search, settings["rspecifier"], work, settings["strict"])
            with (
                Utterances(settings["strict"]) as loop,
                read_table(settings["rspecifier"]) as table,
                write_table(settings["wspecifier"]) as output,
            ):
                for key, result in loop.results(table, work):
                    output.write(key, result)
                    del result
            return 0 if loop.done else 1

    def _check_settings(self) -> None:
        settings = self.settings
        parse_wspecifier(settings["wspecifier"])
        for name in ("rspecifier", "ivectors", "online_ivectors", "utt2spk"):
            if settings.get(name) is not None:
                parse_rspecifier(settings[name])
        if settings.get("ivectors") and settings["online_ivectors"]:
            raise ThconvError("both --ivectors and --online-ivectors are given")
        if settings.get("streaming") or settings.get("interleaved"):
            raise ThconvError("THCONV_OPTIONS asks for streaming, which Kaldi's programs do not do")

    def _find_decoder(self, graph: str) -> str:
        program = self._program
        INPUT.convert(graph, None, None)
        if graph.startswith("hdf5") and is_specifier(graph):
            raise ThconvError(f"{graph} cannot hold graphs")
        if (program.chunks == "batch" or program.audio_options) and is_specifier(graph):
            raise ThconvError(f"{graph} is a table, not one graph")
        if not (decoder := shutil.which(program.decoder)):
            raise ThconvError(f"{program.decoder}, which does the search, is not on PATH")
        return decoder

    def _cutting(self) -> Cutting:
        if self._program.command == "compute-xvector":
            return XvectorOptions(**self._picked(XvectorOptions.__match_args__))
        chunking = self._picked(BatchOptions.__match_args__)
        if self._program.chunks == "batch":
            return BatchOptions(**chunking)
        looped = self._program.chunks == "looped" or self.settings["looped"]
        return cutting_of(looped, **chunking)

    def _picked(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: self.settings[name] for name in names if name in self.settings}


def _parser(program: Program) -> click.Command:
    """That of thconv's own command, and so with its limits, plus the options of the batch programs."""
    own = import_module("..." + program.command.replace("-", "_"), __name__).main
    parser = KaldiCommand(own.name, params=list(own.params), add_help_option=False)
    parser.context_settings["token_normalize_func"] = normalize
    if program.chunks == "batch":
        flag("--ensure-exact-final-context")(parser)
        ignored(click.INT, ["minibatch-size", "edge-minibatch-size"])(parser)
        ignored(NUMBER, ["partial-minibatch-factor"])(parser)
    return parser


def _read_model(rxfilename: str) -> Nnet:
    """In such a way that Kaldi can still read it, should thconv refuse it."""
    name = parse_input(rxfilename)
    if name.kind == "standard" or (name.kind == "file" and is_special(name.target)):
        raise ThconvError(f"the model comes from {name.shown}, which can be read only once")
    with _stdin_hidden(), open_reader(rxfilename) as reader:
        return Nnet.read(reader)


@contextmanager
def _stdin_hidden() -> Iterator[None]:
    """A command that is run meanwhile finds its standard input empty."""
    with open(os.devnull, "rb") as nothing:
        kept = os.dup(0)
        os.dup2(nothing.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(kept, 0)
            os.close(kept)
