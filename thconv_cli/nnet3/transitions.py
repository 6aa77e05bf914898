"""The transition model at the start of a .mdl file: the HMMs' topologies, their pdfs and probabilities.

Running a network needs none of it, so it is held as bytes, and parsed only to be written or counted.

Most models give a state one pdf class, and list triples (phone, state, pdf). Chain models are *extended*:
a state's self-loop has a class of its own, and each tuple a fourth entry, the self-loop's pdf.
"""

from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

import numpy as np

from ..formats.matrices import read_block, read_stored
from ..formats.tokens import Double, Reader, Writer
from ..records import Record

MAX_TRANSITION_MODEL_BYTES = 1 << 30
MAX_PHONE = 1 << 24  # the binary form has an entry for each number up to the greatest

_NO_PDF = -1
_BINARY_INT = np.dtype([("size", "u1"), ("value", "<i4")])


class _State(NamedTuple):
    forward_class: int
    self_loop_class: int
    arcs: list[tuple[int, float]]  # the next state, and the probability


class _Hmm(NamedTuple):
    phones: list[int]
    states: list[_State]


class TransitionModel(Record):
    data: bytes  # from the opening token to the closing one
    binary: bool
    name: str  # of the file, and the place in it, for messages
    offset: int

    @classmethod
    def read(cls, reader: Reader) -> "TransitionModel":
        closing, offset = b"</TransitionModel>", reader.position
        data = reader.read_through(closing, MAX_TRANSITION_MODEL_BYTES)
        if not data.endswith(closing):
            raise reader.unexpected(closing.decode())
        return cls(data, reader.binary, reader.name, offset)

    @property
    def num_pdfs(self) -> int:
        _, tuples, _ = self._parse()
        return int(tuples[:, 2:].max(initial=-1)) + 1

    def write(self, writer: Writer) -> None:
        hmms, tuples, log_probs = self._parse()
        extended = any(state.forward_class != state.self_loop_class for hmm in hmms for state in hmm.states)
        _write_lines(writer, "<TransitionModel>", "<Topology>")
        (_write_binary_hmms if writer.binary else _write_text_hmms)(writer, hmms, extended)
        _write_lines(writer, "</Topology>")
        _write_tuples(writer, tuples)
        _write_lines(writer, "<LogProbs>")
        writer.write_array(log_probs, log_probs.dtype == np.float64)
        _write_lines(writer, "</LogProbs>", "</TransitionModel>")

    def _parse(self) -> tuple[list[_Hmm], np.ndarray, np.ndarray]:
        reader = Reader(BytesIO(self.data), self.name, self.offset, detect=False)
        reader.binary, reader.context = self.binary, "the transition model"
        reader.expect("<TransitionModel>")
        reader.expect("<Topology>")
        hmms = _read_binary_hmms(reader) if self.binary else list(_read_text_hmms(reader))
        reader.expect("</Topology>")
        tuples = _read_tuples(reader)
        reader.expect("<LogProbs>")
        log_probs = read_stored(reader, "vector", np.float32)
        reader.expect("</LogProbs>")
        reader.expect("</TransitionModel>")
        _check(reader, hmms, tuples, log_probs)
        return hmms, tuples, log_probs


def _check(reader: Reader, hmms: list[_Hmm], tuples: np.ndarray, log_probs: np.ndarray) -> None:
    states = {phone: hmm.states for hmm in hmms for phone in hmm.phones}
    if len(states) != sum(len(hmm.phones) for hmm in hmms) or not all(0 < p <= MAX_PHONE for p in states):
        raise reader.error(f"its phones must be distinct, and from 1 to {MAX_PHONE}")
    needed = 1  # transitions are numbered from 1
    for phone, state in tuples[:, :2].tolist():
        if not 0 <= state < len(states.get(phone, ())):
            raise reader.error(f"it lists state {state} of phone {phone}, which its topology lacks")
        needed += len(states[phone][state].arcs)
    if len(log_probs) != needed:
        raise reader.error(f"it has {len(log_probs)} probabilities, but its transitions need {needed}")


def _read_text_hmms(reader: Reader) -> Iterator[_Hmm]:
    while reader.accept("<TopologyEntry>"):
        hmm = _Hmm([], [])
        reader.expect("<ForPhones>")
        while not reader.accept("</ForPhones>"):
            hmm.phones.append(reader.read_int())
        while not reader.accept("</TopologyEntry>"):
            reader.expect("<State>")
            reader.expect(str(len(hmm.states)))
            hmm.states.append(_read_text_state(reader))
        yield hmm


def _read_text_state(reader: Reader) -> _State:
    if reader.accept("<ForwardPdfClass>"):
        forward = reader.read_int()
        reader.expect("<SelfLoopPdfClass>")
        self_loop = reader.read_int()
    else:
        forward = self_loop = reader.read_int() if reader.accept("<PdfClass>") else _NO_PDF
    arcs = []
    while reader.accept("<Transition>"):
        arcs.append((reader.read_int(), reader.read_float()))
    reader.expect("</State>")
    return _State(forward, self_loop, arcs)


def _write_text_hmms(writer: Writer, hmms: list[_Hmm], extended: bool) -> None:
    for hmm in hmms:
        _write_lines(writer, "<TopologyEntry>", "<ForPhones>", " ".join(map(str, hmm.phones)), "</ForPhones>")
        for number, (forward, self_loop, arcs) in enumerate(hmm.states):
            writer.write_token(f"<State> {number}")
            if forward != _NO_PDF:
                both = f"<ForwardPdfClass> {forward} <SelfLoopPdfClass> {self_loop}"
                writer.write_token(both if extended else f"<PdfClass> {forward}")
            for target, probability in arcs:
                writer.write_token(f"<Transition> {target}")
                writer.write_float(probability, isinstance(probability, Double))
            _write_lines(writer, "</State>")
        _write_lines(writer, "</TopologyEntry>")


def _read_binary_hmms(reader: Reader) -> list[_Hmm]:
    """The sorted phones; each number's HMM, or -1; a -1 if extended; then counts, each before its items."""
    phones, hmm_of = reader.read_ints(), reader.read_ints()
    count = reader.read_int()
    if extended := count == -1:
        count = reader.read_int()
    hmms = [
        _Hmm([], [_read_binary_state(reader, extended) for _ in range(reader.read_int())])
        for _ in range(count)
    ]
    if phones != tuple(phone for phone, number in enumerate(hmm_of) if 0 <= number < count):
        raise reader.error("its list of phones does not agree with its topology")
    for phone in phones:
        hmms[hmm_of[phone]].phones.append(phone)
    return hmms


def _read_binary_state(reader: Reader, extended: bool) -> _State:
    forward = reader.read_int()
    self_loop = reader.read_int() if extended else forward
    arcs = [(reader.read_int(), reader.read_float()) for _ in range(reader.read_int())]
    return _State(forward, self_loop, arcs)


def _write_binary_hmms(writer: Writer, hmms: list[_Hmm], extended: bool) -> None:
    hmm_of = {phone: number for number, hmm in enumerate(hmms) for phone in hmm.phones}
    writer.write_ints(sorted(hmm_of))
    writer.write_ints(hmm_of.get(phone, -1) for phone in range(max(hmm_of, default=-1) + 1))
    if extended:
        writer.write_int(-1)
    writer.write_int(len(hmms))
    for hmm in hmms:
        writer.write_int(len(hmm.states))
        for forward, self_loop, arcs in hmm.states:
            writer.write_int(forward)
            if extended:
                writer.write_int(self_loop)
            writer.write_int(len(arcs))
            for target, probability in arcs:
                writer.write_int(target)
                writer.write_float(probability, isinstance(probability, Double))


def _read_tuples(reader: Reader) -> np.ndarray:
    token, width = ("Triples", 3) if reader.peek_token() == "<Triples>" else ("Tuples", 4)
    reader.expect(f"<{token}>")
    count = reader.read_int()
    if not 0 <= count <= MAX_TRANSITION_MODEL_BYTES // (width * _BINARY_INT.itemsize):
        raise reader.error(f"it claims {count} {token.lower()}")
    if reader.binary:
        ints = read_block(reader, count * width * _BINARY_INT.itemsize).view(_BINARY_INT)
        if (ints["size"] != 4).any():
            raise reader.error(f"its {token.lower()} are not all integers")
        values = ints["value"]
    else:
        values = np.array([reader.read_int() for _ in range(count * width)], np.int32)
    reader.expect(f"</{token}>")
    return values.reshape(count, width)


def _write_tuples(writer: Writer, tuples: np.ndarray) -> None:
    token = "Triples" if tuples.shape[1] == 3 else "Tuples"
    writer.write_token(f"<{token}>")
    for row in [[len(tuples)], *tuples.tolist()]:
        for value in row:
            writer.write_int(value)
        writer.end_line()
    _write_lines(writer, f"</{token}>")


def _write_lines(writer: Writer, *tokens: str) -> None:
    for token in tokens:
        writer.write_token(token)
        writer.end_line()
