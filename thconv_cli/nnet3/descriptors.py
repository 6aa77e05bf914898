"""The expressions that say where a node's input comes from, such as `Append(Offset(a, -1), a)`."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from math import lcm

from ..errors import ThconvError
from ..formats.limits import check_limit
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
_OUTER = ("Sum", "Failover", "IfDefined", "Const")  # in the normal form these stand outside all but Append


class Descriptor(Value):
    """A function of other descriptors and of constants or, with no arguments, the node called `name`."""

    name: str
    operands: tuple["Descriptor", ...] = ()
    numbers: tuple[float, ...] = ()
    index: str = ""  # what ReplaceIndex replaces: t or x

    @property
    def is_node(self) -> bool:
        return not self.operands and not self.numbers

    def __str__(self) -> str:
        """As Kaldi writes it, which keeps six digits of a float."""
        if self.is_node:
            return self.name
        operands = [*map(str, self.operands), *filter(None, [self.index])]
        numbers = [f"{number:g}" if isinstance(number, float) else str(number) for number in self.numbers]
        return f"{self.name}({', '.join(numbers + operands if self.name == 'Scale' else operands + numbers)})"

    def node_names(self, but_in: tuple[str, ...] = ()) -> Iterator[str]:
        """The nodes that it reads, other than those inside the functions `but_in`."""
        if self.is_node:
            yield self.name
        for operand in self.operands if self.name not in but_in else ():
            yield from operand.node_names(but_in)

    def renamed(self, old: str, new: str) -> "Descriptor":
        if self.is_node:
            return Descriptor(new) if self.name == old else self
        return replace(self, operands=tuple(operand.renamed(old, new) for operand in self.operands))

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


def normal_form(descriptor: Descriptor) -> Descriptor:
    """The form that Kaldi stores: Append outermost, then sums, then functions of time, and Scale on a name.

    `Offset(Sum(a, Scale(2, Offset(b, 1))), -1)` becomes `Sum(Offset(a, -1), Scale(2, b))`.
    """
    terms = _appended_terms(descriptor)
    return terms[0] if len(terms) == 1 else Descriptor("Append", tuple(terms))


def _appended_terms(descriptor: Descriptor) -> list[Descriptor]:
    if not descriptor.operands:
        return [descriptor]
    terms = [_appended_terms(operand) for operand in descriptor.operands]
    if descriptor.name == "Append":
        return [term for part in terms for term in part]
    if len(set(map(len, terms))) > 1:
        raise ThconvError(f"the arguments of a {descriptor.name} must append equally many terms")
    return [_applied(descriptor, *operands) for operands in zip(*terms, strict=True)]


def _applied(function: Descriptor, first: Descriptor, *others: Descriptor) -> Descriptor:
    """The function of these operands, which are in normal form and hold no Append."""
    name, numbers, inner = function.name, function.numbers, "" if first.is_node else first.name
    if name == "Sum":
        check_limit("the number of terms in a Sum", 1 + len(others), MAX_DESCRIPTOR_DEPTH // 2)
        return Descriptor(name, (first, _applied(function, *others))) if others else first
    if name == "Switch" and any(d.name in _OUTER and not d.is_node for d in (first, *others)):
        raise ThconvError(f"a Switch cannot hold any of {', '.join(_OUTER)}")
    if name in (*_OUTER, "Switch"):
        return Descriptor(name, (first, *others))
    if name == "Scale" and inner in ("Scale", "Const"):
        numbers = (numbers[0] * first.numbers[0], *first.numbers[1:])
        return first.operands[0] if numbers == (1,) else replace(first, numbers=numbers)
    if inner in _OUTER or (name == "Scale" and inner):
        return replace(first, operands=tuple(_applied(function, operand) for operand in first.operands))
    if name == "Offset":
        if inner == name:
            numbers, first = (
                tuple(map(sum, zip_longest(numbers, first.numbers, fillvalue=0))),
                first.operands[0],
            )
        numbers = numbers if any(numbers[1:]) else numbers[:1]
    is_idle = (name, numbers) in (("Offset", (0,)), ("Scale", (1,)))
    return first if is_idle else replace(function, operands=(first,), numbers=numbers)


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
