"""The doctor command: what would stop a repair, for one node or for a whole fleet on one screen."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from ..errors import BadInput
from ..executors.executor import Play, PlayObserver
from ..executors.local import executor_of
from ..inventory import ansible
from ..inventory.hosts import Inventory
from ..settings import load
from .terminal import Exit, Terminal, hostlist, indented, table, text

Check = Mapping[str, Any]
_PROBLEMS_SHOWN, _HOSTLIST_WIDTH, _DETAIL_WIDTH = 8, 60, 220
# What differs between two nodes with the same problem: names, addresses, process ids and times.
_PARTICULARS = re.compile(r"\S*\d\S*")


def doctor(terminal: Terminal, names: list[str]) -> Exit:
    settings = load(terminal.config)
    inventory = Inventory.load(settings)
    nodes = [inventory.resolve(name) for name in names]
    with terminal.console.status("Checking"):
        result = executor_of(settings).run(Play("doctor", nodes or [settings.group], check=True), PlayObserver())
    if result.bad_settings:
        raise BadInput(f"an inventory variable is wrong: {'; '.join(dict.fromkeys(result.bad_settings))}")
    no_result = [{"name": "playbook", "ok": False, "detail": f"returned no result: {ansible.complaint(result.output)}"}]
    answers = result.artifacts.get("gpu_runbooks_doctor", {})
    checks: dict[str, list[dict[str, Any]]] = {node: answers.get(node, no_result) for node in nodes or inventory.nodes}
    unready = [node for node, node_checks in checks.items() if not all(check["ok"] for check in node_checks)]
    summary = text(f"\n{len(checks) - len(unready)} of {len(checks)} nodes are ready for repairs.")
    screen = [_table_of(*checks.values())] if len(checks) == 1 else by_problem(checks)
    terminal.emit({"ok": not unready, "nodes": checks}, *screen, summary)
    return Exit.NEEDS_ATTENTION if unready else Exit.OK


def _table_of(checks: Sequence[Check]) -> RenderableType:
    return table(("Check", "", "Detail"), ((it["name"], _grade(it), it["detail"] + _stops(it)) for it in checks))


def by_problem(checks: Mapping[str, Sequence[Check]]) -> Iterator[RenderableType]:
    """Failures before warnings, and then the problem with the most nodes first."""
    found: dict[tuple[bool, str, str], dict[str, Check]] = defaultdict(dict)
    for node, check in ((node, it) for node, its in checks.items() for it in its if it.get("warning") or not it["ok"]):
        detail = _PARTICULARS.sub("", check["detail"].replace(node, ""))
        found[check["ok"], check["name"], detail][node] = check
    ranked = sorted(found, key=lambda key: (key[0], -len(found[key])))
    for nodes in map(found.__getitem__, ranked[:_PROBLEMS_SHOWN]):
        check, count = next(iter(nodes.values())), f"{len(nodes)} node{'s' * (len(nodes) > 1)}"
        yield _grade(check) + text(f" {check['name']}, on {count}: {_cut(hostlist(list(nodes)), _HOSTLIST_WIDTH)}")
        yield indented(text(_cut(check["detail"], _DETAIL_WIDTH) + _stops(check)))
    if hidden := ranked[_PROBLEMS_SHOWN:]:
        names = ", ".join(dict.fromkeys(name for _, name, _ in hidden))
        yield text(f"And {len(hidden)} more ({names}). --json has them all, and `doctor NODE` shows one node.")


def _grade(check: Check) -> Text:
    if not check["ok"]:
        return text("FAILED", "bold red")
    return text("warning", "yellow") if check.get("warning") else text("ok", "green")


def _stops(check: Check) -> str:
    return f" (stops {', '.join(check['stops'])})" if check.get("stops") else ""


def _cut(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[: width - 1]}…"
