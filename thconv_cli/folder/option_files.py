"""The small files in which a folder states how to run it."""

import re
from pathlib import Path

from ..errors import Option
from ..features.settings import Setting, check_names, read_settings
from ..formats.text import numbered_lines
from ..formats.tokens import open_reader

_NETWORK_OPTIONS = "frame_subsampling_factor frames_per_chunk extra_left_context_initial"
_PART_OPTIONS = """feature_type mfcc_config fbank_config plp_config add_pitch online_pitch_config cmvn_config
    global_cmvn_stats ivector_extraction_config"""
# What Vosk and Kaldi's online decoders take for their search, their logs and their sockets.
_OTHER_OPTIONS = """acoustic_scale beam beam_delta chunk_length debug_computation delta determinize_lattice
    determinize_max_active determinize_max_delay determinize_min_chunk_size do_endpointing hash_ratio
    lattice_beam max_active max_mem memory_pool_links_block_size memory_pool_tokens_block_size min_active
    minimize num_threads_startup online output_period phone_determinize port_num print_args produce_time
    prune_interval read_timeout samp_freq verbose word_determinize word_symbol_table"""
_OTHER_GROUPS = ("endpoint.", "ivector_silence_weighting.", "optimization.", "computation.")


def read_decoder_config(path: Path, names_parts: bool) -> dict[str, Setting]:
    """online.conf or model.conf. As in their own programs, an unknown option is a fault."""
    settings = read_settings(path)
    known = f"{_NETWORK_OPTIONS} {_PART_OPTIONS * names_parts} {_OTHER_OPTIONS}".split()
    check_names({name: one for name, one in settings.items() if not name.startswith(_OTHER_GROUPS)}, known)
    return settings


def read_lines(path: Path) -> list[Setting]:
    with open_reader(path) as reader:
        return [Setting(line, f"{path}, line {number}", path) for number, line in numbered_lines(reader)]


def read_number(path: Path) -> Setting:
    """A file that holds one number."""
    return Setting(" ".join(line.text for line in read_lines(path))[:40], str(path), path)


def read_info(path: Path) -> dict[str, Setting]:
    """chain2's info.txt, whose lines are a name and a value."""
    lines = ((line, line.text.split()) for line in read_lines(path))
    return {words[0]: line._replace(text=" ".join(words[1:])) for line, words in lines if words}


def read_embedding_node(path: Path) -> str:
    """The node at which extract.config points the network's output."""
    lines = read_lines(path) or [Setting("", str(path), path)]
    kind, *words = lines[0].text.split() or [""]
    values = dict(word.partition("=")[::2] for word in words)
    is_plain = (kind, values.get("name")) == ("output-node", "output") and len(lines) == 1
    if not (is_plain and re.fullmatch(r"[\w.-]+", values.get("input", ""))):
        raise (
            lines[-1]
            .fault("expected only the line 'output-node name=output input=NODE'")
            .advised(f"or give the embedding's node as {Option('output_node')}")
        )
    return values["input"]
