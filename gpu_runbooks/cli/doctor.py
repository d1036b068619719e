"""The doctor command: checks, without changing anything, that each node can be repaired."""

from __future__ import annotations

from typing import Any

from ..errors import BadInput
from ..executors.executor import Play, PlayObserver
from ..executors.local import executor_of
from ..inventory import ansible
from ..inventory.hosts import Inventory
from ..settings import load
from .terminal import Exit, Terminal, table, text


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
    rows = (
        (node, check["name"], text("ok", "green") if check["ok"] else text("FAILED", "bold red"), check["detail"])
        for node, node_checks in checks.items()
        for check in node_checks
    )
    summary = text(f"\n{len(checks) - len(unready)} of {len(checks)} nodes are ready for repairs.")
    terminal.emit({"ok": not unready, "nodes": checks}, table(("Node", "Check", "", "Detail"), rows), summary)
    return Exit.NEEDS_ATTENTION if unready else Exit.OK
