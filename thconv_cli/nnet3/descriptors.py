"""The expressions that say where a node's input comes from, such as `Append(Offset(a, -1), a)`."""

import re
from collections import deque
from collections.abc import Iterator
from math import lcm

from ..errors import ThconvError
from ..formats.matrices import parse_float
from ..records import Value

MAX_DESCRIPTOR_DEPTH = 200

# The arguments of each function: d a descriptor, i an integer, f a float, v the name of an index.
# A last d of Append or Sum may repeat, and Offset may leave out its last.
_SIGNATURES = {
    "Append": "d",
    "Sum": "d",
    "Scale": "fd",
    "Offset": "dii",
    "Round": "di",
    "ReplaceIndex": "dvi",
    "IfDefined": "d",
    "Const": "fi",
    "Failover": "dd",
    "Switch": "d",
}
_VARIADIC = ("Append", "Sum", "Switch")


class Descriptor(Value):
    """A function of other descriptors and of constants or, with no arguments, the node called `name`."""

    name: str
    operands: tuple["Descriptor", ...] = ()
    numbers: tuple[float, ...] = ()
    index: str = ""  # what ReplaceIndex replaces: t or x

    @property
    def is_node(self) -> bool:
        return not self.operands and not self.numbers

    def node_names(self) -> Iterator[str]:
        if self.is_node:
            yield self.name
        for operand in self.operands:
            yield from operand.node_names()

    @property
    def modulus(self) -> int:
        """The time shift that Kaldi takes to change nothing. It looks no deeper than the first Round."""
        if self.name == "Round" and self.numbers:
            return int(self.numbers[0])
        if self.name == "ReplaceIndex":
            return 1
        return lcm(
            len(self.operands) if self.name == "Switch" else 1,
            *(operand.modulus for operand in self.operands),
        )


def parse_descriptor(text: str) -> Descriptor:
    words = deque(re.findall(r"[(),]|[^(),\s]+", text))
    descriptor = _parse(words, depth=0)
    if words:
        raise ThconvError(f"expected the end of the descriptor, found {words[0]!r}")
    return descriptor


def _parse(words: deque[str], depth: int) -> Descriptor:
    name = _take(words, r"[^(),]+", "a node or a function")
    if not _accept(words, "("):
        return Descriptor(name)
    if name not in _SIGNATURES:
        raise ThconvError(f"{name!r} is not a descriptor; those are {', '.join(_SIGNATURES)}")
    if depth >= MAX_DESCRIPTOR_DEPTH:
        raise ThconvError(f"the descriptor is nested past the limit of {MAX_DESCRIPTOR_DEPTH} levels")

    operands, numbers, index = [], [], ""
    for place, kind in enumerate(_SIGNATURES[name]):
        if name == "Offset" and place == 2 and words and words[0] == ")":
            break
        if place:
            _take(words, ",", f"',' in {name}")
        if kind == "d":
            operands.append(_parse(words, depth + 1))
        elif kind == "v":
            index = _take(words, "[tx]", f"t or x in {name}")
        else:
            numbers.append(_take_number(words, kind, name))
    while name in _VARIADIC and _accept(words, ","):
        operands.append(_parse(words, depth + 1))
    _take(words, r"\)", f"the ')' that closes {name}")
    if name in ("Round", "Const") and numbers[-1] < 1:
        raise ThconvError(f"the last argument of {name} is {numbers[-1]}, but must be positive")
    return Descriptor(name, tuple(operands), tuple(numbers), index)


def _take_number(words: deque[str], kind: str, function: str) -> float:
    if kind == "i":
        return int(_take(words, r"[+-]?\d{1,9}", f"an integer in {function}"))
    word = _take(words, r"[^(),]+", f"a number in {function}")
    if (value := parse_float(word.encode("ascii", "replace"))) is None:
        raise ThconvError(f"expected a number in {function}, found {word!r}")
    return value


def _accept(words: deque[str], word: str) -> bool:
    return bool(words) and words[0] == word and bool(words.popleft())


def _take(words: deque[str], pattern: str, wanted: str) -> str:
    if not words:
        raise ThconvError(f"expected {wanted}, but the descriptor ends")
    if not re.fullmatch(pattern, words[0]):
        raise ThconvError(f"expected {wanted}, found {words[0]!r}")
    return words.popleft()
