"""A stand-in's job. Making one finds every reason to refuse it, and uses up no input."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module

import click

from ...backends import get_backend
from ...errors import ThconvError
from ...formats.names import parse_input
from ...formats.streams import is_special
from ...formats.tables import open_lookup, read_table, write_table
from ...formats.tables.specifiers import is_specifier, parse_rspecifier, parse_wspecifier
from ...formats.tokens import open_reader
from ...network.network import Network
from ...network.offline.chunks import ChunkOptions, XvectorOptions
from ...network.offline.ivectors import IvectorTables
from ...nnet3.nnet import Nnet
from ...walk import Work
from ..common.config_files import normalize
from ..common.logs import log
from ..common.loop import Utterances
from ..common.nnet3_options import ignored, warn_of_neighbours
from ..common.options import INPUT, NUMBER, ComputeOptions, KaldiCommand, flag
from .batch_chunks import batch_work
from .decoder import Search, decode
from .programs import Program

_CHUNKING = """frames_per_chunk extra_left_context extra_right_context extra_left_context_initial
    extra_right_context_final"""
_INHERITED_IN_COMMAND = re.compile(r"/(dev|proc/self)/fd/[0-9]+.*\|\s*$", re.DOTALL)


class Job:
    def __init__(
        self, program: Program, options: list[str], search_options: list[str], arguments: list[str]
    ) -> None:
        self._program = program
        model, *graph, feats = arguments[: 3 if program.decoder else 2]
        outputs = arguments[2 + len(graph) :]
        files = [model, feats, "ark:/dev/null" if graph else outputs[0]]
        self._context = _parser(program).make_context("thconv", [*options, "--", *files])
        self.settings = self._context.params
        self._check_settings()
        for text in (*options, *graph, feats):
            if _INHERITED_IN_COMMAND.search(text):
                raise ThconvError(f"the command in '{text}' reads a stream that thconv would not pass on")
        decoder = self._find_decoder(graph[0]) if graph else None
        self._network = self._load(_read_model(model))
        ivectors, online = (self.settings.get(name) and {} for name in ("ivectors", "online_ivectors"))
        self._work(IvectorTables(ivectors, None, online, self.settings.get("online_ivector_period", 0)))
        self._search = None
        if decoder:
            nnet = self._network.nnet
            assert nnet.acoustic_model  # or it would have been refused for want of priors
            if nnet.num_pdfs != (dim := self._network.output_dim):
                raise ThconvError(f"{nnet.name} has {nnet.num_pdfs} pdfs, but its network has {dim} outputs")
            command = [decoder, *search_options, f"--acoustic-scale={self.settings['acoustic_scale']}"]
            step = self.settings["frame_subsampling_factor"]
            self._search = Search(command, nnet.acoustic_model.transitions, graph[0], outputs, step)

    def run(self) -> int:
        """Do it, once, and return Kaldi's exit status."""
        settings = self.settings
        if settings["verbose"] > 0:
            log.setLevel(logging.DEBUG)
        log.info(f"Backend: {self._network.backend.description}")
        with ExitStack() as closer:
            work = self._work(self._open_ivectors(closer))
            del self._network  # so that the weights are held only as the kernels pack them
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
        if program.chunks == "batch" and is_specifier(graph):
            raise ThconvError(f"{graph} is a table, not one graph")
        if not (decoder := shutil.which(program.decoder)):
            raise ThconvError(f"{program.decoder}, which does the search, is not on PATH")
        return decoder

    def _load(self, nnet: Nnet) -> Network:
        settings = self.settings
        engine = {name: settings[name] for name in (*ComputeOptions.__annotations__, "precision")}
        if self._program.command == "compute-xvector":
            return Network(nnet, get_backend(**engine), output_node=settings["output_node"])
        is_chain = nnet.priors is not None and not len(nnet.priors)
        return Network(
            nnet,
            get_backend(**engine),
            settings["frame_subsampling_factor"],
            settings["output_node"],
            use_priors=settings["use_priors"] and not is_chain,
            acoustic_scale=1.0 if self._program.decoder else settings["acoustic_scale"],
            apply_exp=settings["apply_exp"],
        )

    def _work(self, tables: IvectorTables) -> Work:
        settings, network, chunks = self.settings, self._network, self._program.chunks
        if self._program.command == "compute-xvector":
            sizes = (settings[name] for name in ("chunk_size", "min_chunk_size", "pad_input"))
            return network.xvector_runner.xvectors(XvectorOptions(*sizes))
        log.debug(f"Left context {network.left_context}, right context {network.right_context}")
        cutting = ChunkOptions(**{name: settings[name] for name in _CHUNKING.split()})
        if chunks == "batch":
            return batch_work(network.runner, tables, cutting, settings["ensure_exact_final_context"])
        return network.work(tables, cutting, chunks == "looped" or settings["looped"])

    def _open_ivectors(self, closer: ExitStack) -> IvectorTables:
        settings = self.settings
        if self._program.command == "compute-xvector":
            return IvectorTables()
        ivectors, utt2spk, online = (settings[name] for name in ("ivectors", "utt2spk", "online_ivectors"))
        with self._context:
            warn_of_neighbours(settings["model"], settings["frame_subsampling_factor"], ivectors or online)
        return IvectorTables(
            closer.enter_context(open_lookup(ivectors, "vector")) if ivectors else None,
            closer.enter_context(open_lookup(utt2spk, "token")) if ivectors and utt2spk else None,
            closer.enter_context(open_lookup(online, "matrix")) if online else None,
            settings["online_ivector_period"],
        )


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
