"""Dataclasses that travel as JSON: in module results, in the ledger and to the runner."""

from __future__ import annotations

import dataclasses
import functools
import typing
from enum import Enum
from typing import Any, Mapping, TypeVar, Union

R = TypeVar("R", bound="Record")


@dataclasses.dataclass
class Record:
    """Fields use typing.List and typing.Optional, because Python 3.8 must evaluate them."""

    def to_dict(self) -> dict[str, Any]:
        return {field.name: _dump(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def from_dict(cls: type[R], data: Mapping[str, Any]) -> R:
        """Absent keys take their defaults and unknown ones are ignored, so a format can grow."""
        kind: type = cls
        return cls(**{name: _load(hint, data[name]) for name, hint in _hints(kind).items() if name in data})


@functools.lru_cache(maxsize=None)
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _dump(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list):
        return [_dump(item) for item in value]
    if isinstance(value, dict):
        return {key: _dump(item) for key, item in value.items()}
    return value


def _load(hint: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Union:
        return None if value is None else _load(arguments[0], value)
    if origin is list:
        return [_load(arguments[0], item) for item in value]
    if origin is dict:
        return {key: _load(arguments[1], item) for key, item in value.items()}
    if issubclass(hint, Record):
        return hint.from_dict(value)
    if value is None:
        raise TypeError(f"expected {hint.__name__}, found null")
    return hint(value)


def given(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Without the options that were left out, so that the records' own defaults apply."""
    return {name: value for name, value in (options or {}).items() if value is not None}
