"""Dataclasses that convert to and from JSON, for module results, the ledger and the runner."""

from __future__ import annotations

import dataclasses
import functools
import typing
from enum import Enum
from typing import Any, Callable, Mapping, TypeVar, Union

R = TypeVar("R", bound="Record")

# The key in a field's metadata for its JSON name. With it, a field can be renamed and stored data still opens.
STORED_AS = "stored_as"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_ANSIBLE_TYPES = {str: "str", int: "int", float: "float", bool: "bool", list: "list", dict: "dict"}


@dataclasses.dataclass
class Record:
    """Fields use typing.List and typing.Optional, because Python 3.8 must evaluate them."""

    def __init_subclass__(cls) -> None:
        # For a class with no docstring, `dataclass` works one out, which slows the start of every step on a node.
        cls.__doc__ = cls.__doc__ or cls.__name__

    def to_dict(self) -> dict[str, Any]:
        kind: type = type(self)
        return {key: _dump(getattr(self, name)) for name, key in _keys(kind)}

    @classmethod
    def from_dict(cls: type[R], data: Mapping[str, Any]) -> R:
        """Absent keys take their defaults and unknown ones are ignored, so a format can grow."""
        kind: type = cls
        return cls(**{name: load(data[key]) for name, key, load in _loaders(kind) if key in data})


def prepare_loaders(kind: type = Record) -> None:
    """Builds the loader of every imported record now, so that processes forked later share them."""
    subclasses: list[type] = kind.__subclasses__()
    for subclass in subclasses:
        _loaders(subclass)
        prepare_loaders(subclass)


def given(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Drop the options that Ansible set to None because the task omitted them, so that a record's defaults apply."""
    return {name: value for name, value in (options or {}).items() if value is not None}


def options_of(kind: type[Record], **choices: list[str]) -> dict[str, dict[str, Any]]:
    """Ansible's argument specification for a flat record. It has no defaults, so that the record's own apply."""
    options = {name: _option(hint) for name, hint in typing.get_type_hints(kind).items()}
    for name, allowed in choices.items():
        options[name]["choices"] = allowed
    return options


def _option(hint: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Union:
        return _option(arguments[0])
    elements = {"elements": _ANSIBLE_TYPES[arguments[0]]} if origin is list else {}
    return {"type": _ANSIBLE_TYPES[origin or hint], **elements}


@functools.lru_cache(maxsize=None)
def _keys(kind: type) -> list[tuple[str, str]]:
    """Each field's Python name and JSON key."""
    return [(field.name, field.metadata.get(STORED_AS, field.name)) for field in dataclasses.fields(kind)]


@functools.lru_cache(maxsize=None)
def _loaders(kind: type) -> list[tuple[str, str, Callable[[Any], Any]]]:
    hints = typing.get_type_hints(kind)
    return [(name, key, _loader(hints[name])) for name, key in _keys(kind)]


def _loader(hint: Any) -> Callable[[Any], Any]:
    """Build the function that converts a JSON value to this type."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any or hint is dict:
        return lambda value: value
    if origin is Union:
        load = _loader(arguments[0])
        return lambda value: None if value is None else load(value)
    if origin is list:
        load = _loader(arguments[0])
        return lambda value: [load(item) for item in value]
    if origin is dict:
        load = _loader(arguments[1])
        return lambda value: {key: load(item) for key, item in value.items()}
    if issubclass(hint, Record):
        record: type[Record] = hint
        return record.from_dict

    def load_scalar(value: Any) -> Any:
        if type(value) is hint:
            return value
        if value is None:
            raise TypeError(f"expected {hint.__name__}, found null")
        return hint(value)

    return load_scalar


def _dump(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list):
        return [_dump(item) for item in value]
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, dict):
        return {key: _dump(item) for key, item in value.items()}
    return value.value if isinstance(value, Enum) else value
