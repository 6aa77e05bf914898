"""Immutable records that cost next to nothing to define.

A frozen dataclass compiles five methods, which takes a millisecond: too long for a command that loads fifty.
These share theirs, and still work with `dataclasses.replace` and `match`.
"""

from collections.abc import Hashable
from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform()
class Record:
    """It equals only itself."""

    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out
        dataclass(init=False, repr=False, eq=False)(cls)

    def __init__(self, *args: Any, **keywords: Any) -> None:
        values = dict(zip(self.__match_args__[: len(args)], args, strict=True), **keywords)
        for field in fields(self):  # type: ignore[arg-type]
            value = values.pop(field.name, field.default)
            if value is MISSING and field.default_factory is MISSING:
                raise TypeError(f"{type(self).__name__} needs {field.name}")
            vars(self)[field.name] = field.default_factory() if value is MISSING else value  # type: ignore[operator]
        if values:
            raise TypeError(f"{type(self).__name__} has no {', '.join(values)}")
        self.__post_init__()

    def __post_init__(self) -> None:
        """Refuse values that do not fit together."""

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(name)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(repr(getattr(self, name)) for name in self.__match_args__)})"
        )


class Value(Record):
    """It equals another of its class with equal fields. Arrays and the like must be the very same."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple:
        values = (getattr(self, field.name) for field in fields(self))
        return type(self), *(value if isinstance(value, Hashable) else id(value) for value in values)
