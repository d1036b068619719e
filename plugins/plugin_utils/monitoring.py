"""Adds our marked blocks to a site's prometheus.yml and alertmanager.yml, and keeps every line of theirs as it is."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any, Callable, Iterator, Mapping, Sequence

import yaml

_FORMAT = 1
_IN_BRACKETS = "    "
_BEGIN, _END = "# BEGIN gpu-runbooks", "# END gpu-runbooks"
_BLOCK = re.compile(rf"\n *{_BEGIN} format (?P<format>\d+)[^\n]*\n(?P<body>.*?)\n *{_END} (?P<sum>\w+)", re.DOTALL)
_RECEIVER = "gpu-runbooks"
_MANAGED = re.compile(r"^#.*(ansible.managed|managed by (ansible|puppet|chef|salt))", re.IGNORECASE | re.MULTILINE)
_TIER = re.compile(r'\btier *= *"?(\w+)')


class Refused(Exception):
    """The text cannot be changed safely."""


@dataclass(frozen=True)
class Addition:
    """Items for the start and the end of the list under these keys."""

    keys: tuple[str, ...]
    first: Sequence[Any] = ()
    last: Sequence[Any] = ()


def parse(text: str) -> dict[str, Any]:
    try:
        document = yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise Refused(f"The file is not valid YAML{f' near line {mark.line + 1}' if mark else ''}.") from None
    if not isinstance(document, dict):
        raise Refused("The file holds no settings.")
    return document


def lookup(document: Any, *keys: str) -> list[Any]:
    """The list under these keys, which is empty if they are missing."""
    for key in keys:
        if not isinstance(document, (dict, type(None))):
            raise Refused(f"The parent of {key} is not a mapping.")
        document = (document or {}).get(key)
    if not isinstance(document, (list, type(None))):
        raise Refused(f"The file's {'.'.join(keys)} is not a list.")
    return document or []


def removed(text: str) -> str:
    """The file's text without our blocks."""
    for block in _BLOCK.finditer(text):
        line = text.count("\n", 0, block.start()) + 2
        if int(block["format"]) > _FORMAT:
            raise Refused(f"A newer release wrote the block at line {line}. Upgrade the collection.")
        if block["sum"] != _checksum(block["body"]):
            raise Refused(f"Someone has edited the block at line {line}. Move the edit out of it and delete the block.")
    own = _BLOCK.sub("", text)
    if _BEGIN in own or _END in own:
        raise Refused("One of its gpu-runbooks blocks has lost a marker. Delete the rest of that block.")
    return own


def added(text: str, additions: Sequence[Addition]) -> str:
    """The text with our blocks added. The result is parsed again to check that nothing else changed."""
    expected = parse(text)
    for addition in additions:
        items = [*addition.first, *lookup(expected, *addition.keys), *addition.last]
        expected = _replaced(expected, addition.keys, items)
    try:
        result = _spliced(text if text.endswith("\n") else text + "\n", additions)
        is_faithful = yaml.safe_load(result) == expected
    except yaml.YAMLError:
        is_faithful = False
    if not is_faithful:
        places = ", ".join(".".join(addition.keys) for addition in additions)
        raise Refused(
            f"Adding to the file would change your own settings. Look for YAML anchors or aliases in {places}."
        )
    return result


def _replaced(mapping: dict[str, Any], keys: Sequence[str], items: list[Any]) -> dict[str, Any]:
    """A copy, so that a change through an alias does not show in the other place too."""
    key, *deeper = keys
    return {**mapping, key: _replaced(mapping.get(key) or {}, deeper, items) if deeper else items}


def _spliced(text: str, additions: Sequence[Addition]) -> str:
    for addition in additions:
        for depth in range(1, len(addition.keys) + 1):
            text = _with_key(text, addition.keys[:depth], is_list=depth == len(addition.keys))
    insertions = [it for addition in additions for it in _insertions(text, addition)]
    for index, block in sorted(insertions, reverse=True):
        # In brackets, the line may go on, and its rest must not end up in our comment.
        text = text[:index] + block + ("" if text[index] == "\n" else f"\n{_IN_BRACKETS}") + text[index:]
    return text


def _entry(text: str, keys: Sequence[str]) -> tuple[Any, Any]:
    """The nodes of the last key and its value, or two Nones."""
    key, value = None, yaml.compose(text, yaml.SafeLoader)
    for name in keys:
        entries = value.value if isinstance(value, yaml.MappingNode) else ()
        key, value = next((entry for entry in entries if entry[0].value == name), (None, None))
    return key, value


def _with_key(text: str, keys: Sequence[str], is_list: bool) -> str:
    """Keys stay outside the blocks, so that a site can put items of its own under them later."""
    key, value = _entry(text, keys)
    above, parent = _entry(text, keys[:-1])
    empty = "[]" if is_list else "{}"
    is_in_braces = getattr(parent, "flow_style", False)
    if key is None and is_in_braces:
        index = text.index("{", parent.start_mark.index) + 1
        return f'{text[:index]}"{keys[-1]}": {empty}{", " if parent.value else ""}{text[index:]}'
    if key is None and isinstance(parent, yaml.MappingNode):
        column = parent.value[0][0].start_mark.column
        index = _end_of_content(text, parent, column)
        return f"{text[:index]}\n{' ' * column}{keys[-1]}:{text[index:]}"
    if key is None:
        index = text.index("\n", above.end_mark.index)
        return f"{text[:index]}\n{' ' * (above.start_mark.column + 2)}{keys[-1]}:{text[index:]}"
    if isinstance(value, yaml.ScalarNode):
        # Nothing, ~ or null.
        return f"{text[: value.start_mark.index]}{f' {empty}' if is_in_braces else ''}{text[value.end_mark.index :]}"
    return text


def _insertions(text: str, addition: Addition) -> list[tuple[int, str]]:
    key, node = _entry(text, addition.keys)
    has_items = bool(node.value)
    first, last = (addition.first, addition.last) if has_items else ([*addition.first, *addition.last], ())
    if getattr(node, "flow_style", False):
        column, start = len(_IN_BRACKETS), text.index("[", node.start_mark.index) + 1
        end = node.value[-1].end_mark.index if has_items else start
        bodies = json.dumps(first)[1:-1] + ("," if has_items else ""), ", " + json.dumps(last)[1:-1]
    else:
        start = text.index("\n", key.end_mark.index)
        dash = re.compile(r"^ *(?=-\s)", re.MULTILINE).search(text, start) if has_items else None
        column = len(dash[0]) if dash else key.start_mark.column + 2
        end = _end_of_content(text, node, column) if has_items else start
        bodies = as_yaml(first), as_yaml(last)
    return [(index, _marked(body, column)) for index, body, items in zip((start, end), bodies, (first, last)) if items]


def _end_of_content(text: str, node: Any, column: int) -> int:
    """Where a block collection's last line ends. The comments after it belong to what comes next."""
    index = text.rfind("\n", 0, node.end_mark.index)
    while True:
        start = text.rfind("\n", 0, index)
        if start < 0 or not re.fullmatch(rf"\s*| {{0,{column}}}#.*", text[start + 1 : index]):
            return index
        index = start


def as_yaml(items: Sequence[Any]) -> str:
    # Through JSON, which drops Ansible's own string types and leaves nothing to write as an alias.
    return yaml.safe_dump(json.loads(json.dumps(items)), sort_keys=False, width=10_000).rstrip("\n")


def _marked(body: str, column: int) -> str:
    lines = [f"{_BEGIN} format {_FORMAT}: written by deploy_monitoring.yml", *body.split("\n")]
    return "".join(f"\n{' ' * column}{line}" for line in (*lines, f"{_END} {_checksum(body)}"))


def _checksum(body: str) -> str:
    """Ignores indentation, which a formatter may change."""
    return hashlib.sha256(" ".join(body.split()).encode()).hexdigest()[:8]


Plan = Callable[[Mapping[str, Any]], Sequence[Addition]]


def wire(text: str, plan: Plan) -> dict[str, str]:
    """Return the new `text` and our additions as `ours`, which is shown instead of a diff; or a `refusal`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    try:
        if _MANAGED.search(text):
            raise Refused(
                "Another tool manages the file, and would drop what we add. Give that tool our exported files."
            )
        own = removed(text.replace(newline, "\n"))
        additions = [it for it in plan(parse(own)) if it.first or it.last]
        result = added(own, additions).replace("\n", newline)
    except Refused as refusal:
        return {"text": "", "ours": "", "refusal": str(refusal)}
    ours = "\n".join(f"{'.'.join(it.keys)}:\n{as_yaml([*it.first, *it.last])}" for it in additions)
    return {"text": result, "ours": ours, "refusal": ""}


def for_prometheus(
    site: Mapping[str, Any], jobs: Sequence[Mapping[str, Any]], rule_file: str, alertmanagers: Sequence[str]
) -> list[Addition]:
    for name in (job["job_name"] for job in jobs):
        if name in _values(lookup(site, "scrape_configs"), "job_name"):
            raise Refused(f"The file has a job {name} of its own. Remove that, or give the role no targets for it.")
    additions = [Addition(("scrape_configs",), last=jobs), Addition(("rule_files",), last=[rule_file])]
    if lookup(site, "alerting", "alertmanagers"):
        return additions
    if not alertmanagers:
        raise Refused("The file names no Alertmanager, so alerts would go nowhere. Set monitoring_alertmanagers.")
    targets = {"static_configs": [{"targets": list(alertmanagers)}]}
    return [*additions, Addition(("alerting", "alertmanagers"), last=[targets])]


def for_alertmanager(site: Mapping[str, Any], ours: Mapping[str, Any]) -> list[Addition]:
    if _RECEIVER in _values(lookup(site, "receivers"), "name"):
        raise Refused(f"The file has a receiver {_RECEIVER} of its own. Remove that and its routes, and run again.")
    if not site.get("route"):
        raise Refused("The file has no route.")
    return [
        Addition(("route", "routes"), first=ours["first_routes"], last=ours["last_routes"]),
        Addition(("receivers",), last=ours["receivers"]),
    ]


def routing(
    example: Mapping[str, Any], url: str, http_config: Mapping[str, Any], tier_receivers: Mapping[str, str]
) -> dict[str, Any]:
    """Our parts of the example alertmanager.yml, aimed at this site's service and its people."""
    routes = [it for it in example["route"]["routes"] if it.get("receiver") == _RECEIVER]
    [receiver] = (it for it in example["receivers"] if it["name"] == _RECEIVER)
    address = {"url": f"{url.rstrip('/')}/api/v1/alertmanager", "http_config": http_config}
    # An alert that any route has matched misses the default receiver. These inherit it, for our alerts alone.
    to_the_default = [{"matchers": it["matchers"]} for it in routes]
    return {
        "first_routes": routes,
        "last_routes": [*_tier_routes(example, tier_receivers), *to_the_default],
        "receivers": [{**receiver, "webhook_configs": [{**it, **address} for it in receiver["webhook_configs"]]}],
    }


def _tier_routes(example: Mapping[str, Any], receivers: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """A route that names no receiver inherits the site's default."""
    for route in example["route"]["routes"]:
        tier = _TIER.search(" ".join(route.get("matchers", ())))
        if tier and route["receiver"] != _RECEIVER:
            chosen = {"receiver": receivers[tier[1]]} if tier[1] in receivers else {}
            yield {**chosen, **{key: value for key, value in route.items() if key != "receiver"}}


def _values(items: Sequence[Any], key: str) -> list[Any]:
    return [item.get(key) for item in items if isinstance(item, dict)]
