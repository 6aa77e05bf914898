"""The library names a setting with `Option`, so that Python callers are told of keywords."""

import ast
import re

import pytest

import thconv_cli
from thconv_cli.errors import for_shell
from thconv_cli.features.spectral import MfccOptions

from .test_imports import read_sources

# Only the commands use these, and `report` is what `inspect` prints.
FOR_THE_SHELL = ("thconv_cli.commands.", "thconv_cli.report.", "thconv_cli.folder.stored_features")
NO_KEYWORDS = re.compile(
    r"`thconv [^`]*`"  # a whole command line
    r"|expected --name=value"  # the syntax of a config file
    r"|^--(query-gpu|format)="  # of nvidia-smi
)


def literal_options(source):
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    texts = [NO_KEYWORDS.sub("", text) for text in texts if isinstance(text, str)]
    return [name for text in texts for name in re.findall(r"(?<![\w-])--[a-z][\w-]*", text)]


def test_no_message_of_the_library_spells_out_an_option():
    library = {name: text for name, text in read_sources().items() if not name.startswith(FOR_THE_SHELL)}
    assert {name: found for name, text in library.items() if (found := literal_options(text))} == {}


def test_an_option_in_a_message_is_found():
    source = (
        'def f(n):\n    """As --strict."""\n    warn(f"{n} is over --max-count; see `thconv sum --help`")'
    )
    assert literal_options(source) == ["--max-count"]


def test_a_rule_that_names_another_setting_has_both_spellings():
    with pytest.raises(thconv_cli.ThconvError, match=r"must be 1 to num_mel_bins=23$") as caught:
        MfccOptions(num_ceps=30)
    assert for_shell(caught.value) == "--num-ceps is 30, but must be 1 to --num-mel-bins=23"
