"""Reads untrusted JSON or YAML within size limits, and validates it with errors that name the field."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any, BinaryIO, ClassVar, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from .errors import BadInput, TooLarge

Model = TypeVar("Model", bound=BaseModel)

MAX_BYTES = 16 * 1024 * 1024
# YAML is for hand-written files, and is far slower to parse.
MAX_YAML_BYTES = 256 * 1024
MAX_DEPTH = 32
# Three bytes of JSON can take a hundred in memory, so the size alone is no bound.
MAX_VALUES = 1_000_000
MAX_FIELDS = 10_000
# A no-break space where YAML needs a plain one: in the indentation, or after a key.
_PASTED_SPACE = re.compile(r"^[ -]*+(?:[\w\"]++:)?\xa0", re.MULTILINE)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the model to convert. YAML would read 0000:18:00.0 as a number and `no` as false."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    yaml_constructors: ClassVar[dict[Any, Any]] = {
        tag: construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
        if not tag or tag.endswith((":null", ":str", ":seq", ":map"))
    }

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._lengths: dict[yaml.Node, int] = {}
        self._depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Limits each node's size with its aliases expanded, before a merge key really expands them."""
        is_alias = self.check_event(yaml.AliasEvent)
        # Checked while parsing, because the scanner slows down with each open bracket.
        if self._depth > MAX_DEPTH:
            raise RecursionError
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias and node not in self._lengths:
            # The alias is inside its own anchor.
            raise RecursionError
        if not is_alias:
            self._lengths[node] = self._length(node)
        if self._lengths[node] > MAX_VALUES:
            raise TooLarge(f"its aliases stand for more than {MAX_VALUES:,} characters")
        return node

    def _length(self, node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        parts = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        return 1 + sum(self._lengths[part] for part in parts)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        _unique([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return node


def read(stream: BinaryIO, name: str) -> Any:
    data = stream.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise TooLarge(f"{name} is larger than {MAX_BYTES // 1024**2} MiB")
    # Every value follows one of these, and they can be counted before any memory is spent.
    if sum(map(data.count, b",[{")) > MAX_VALUES:
        raise TooLarge(f"{name} has more than {MAX_VALUES:,} commas and opening brackets")
    try:
        return _check_depth(_parse(data))
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply; the limit is {MAX_DEPTH} levels") from None
    except (BadInput, ValueError) as error:
        kind = TooLarge if isinstance(error, TooLarge) else BadInput
        raise kind(f"{name}: {storable(str(error)[:500])}") from None


def storable(text: str) -> str:
    """Replaces what PostgreSQL refuses: NUL, and the lone surrogate that a sender leaves by truncating text."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def in_utc(moment: datetime) -> datetime:
    """Converts to UTC. A time without a zone is taken as UTC."""
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _check_depth(document: Any) -> Any:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        containers = [it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list)]
        level = [value for container in containers for value in container]
    if containers:
        raise RecursionError
    return document


def _parse(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} is not {error.encoding.upper()} text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        not_json = error
    if len(data) > MAX_YAML_BYTES:
        raise BadInput(f"not JSON ({not_json}), and YAML is read only up to {MAX_YAML_BYTES // 1024} KiB")
    try:
        return yaml.load(data, _TextLoader)
    except yaml.YAMLError as not_yaml:
        raise BadInput(f"neither JSON nor YAML: {_cause(not_json, not_yaml)}") from None


def _cause(not_json: json.JSONDecodeError, not_yaml: yaml.YAMLError) -> str:
    """The syntax error in the format that was meant. It never quotes the line, which may hold a secret."""
    text = not_json.doc
    if pasted := _PASTED_SPACE.search(text):
        line = text.count("\n", 0, pasted.end()) + 1
        return f"line {line} has a no-break space, as text from a web page may; make it a plain one"
    if text.lstrip().startswith(("{", "[")):
        is_several = not_json.msg == "Extra data" and text[not_json.pos] in "{["
        problem = "a second document begins; make one list of them" if is_several else not_json.msg.removesuffix(" at")
        return f"line {not_json.lineno}, column {not_json.colno}: {problem}"
    if isinstance(not_yaml, yaml.MarkedYAMLError) and not_yaml.problem_mark:
        return f"line {not_yaml.problem_mark.line + 1}: {', '.join(filter(None, (not_yaml.context, not_yaml.problem)))}"
    return str(not_yaml)


def _unique(pairs: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_FIELDS:
        raise TooLarge(f"an object has more than {MAX_FIELDS:,} fields")
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise BadInput(f"{Counter(key for key, _ in pairs).most_common(1)[0][0][:60]} is given twice")
    return mapping


def validate(model: type[Model], data: object, context: object = None) -> Model:
    if not isinstance(data, dict):
        raise BadInput(f"expected an object with fields, found {'nothing' if data is None else type(data).__name__}")
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)[:5]
        raise BadInput("; ".join(_describe(problem, model) for problem in problems)) from None


def _describe(problem: Any, model: type[BaseModel]) -> str:
    field = ".".join(str(part)[:60] for part in problem["loc"])
    # A no-break space would pass for a plain one.
    field = field if field.isprintable() else ascii(field)
    if problem["type"] == "extra_forbidden":
        return f"{field}: no such field; there are {', '.join(_nested_model(model, problem['loc'][:-1]).model_fields)}"
    return f"{field}: {problem['msg'].removeprefix('Value error, ')}"


def _nested_model(model: type[BaseModel], path: Sequence[str | int]) -> type[BaseModel]:
    parts = iter(path)
    for name in parts:
        kind: Any = model.model_fields[str(name)].annotation
        if get_origin(kind) in (list, dict):
            next(parts)  # An index or a key, not a field.
        model = next(it for it in (kind, *get_args(kind)) if hasattr(it, "model_fields"))
    return model
