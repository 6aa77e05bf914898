"""A table as a mapping from keys to values."""

from abc import abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from .entries import Value


class Lookup(Mapping[str, Value]):
    """A table as a mapping. It closes with `with`, or when it is dropped."""

    def __init__(self) -> None:
        self._closer = ExitStack()

    @abstractmethod
    def find(self, key: str) -> Value | None: ...

    def is_ready(self, within_seconds: float = 0.0) -> bool:
        """False if it reads a pipe whose next entry does not begin that soon."""
        return True

    def __getitem__(self, key: str) -> Value:
        if not isinstance(key, str) or (value := self.find(key)) is None:
            raise KeyError(key)
        return value

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: Any) -> None:
        self._closer.__exit__(*details)
