"""The doctor command."""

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
        played = executor_of(settings).run(Play("doctor", nodes or [settings.group], check=True), PlayObserver())
    if played.bad_settings:
        raise BadInput(f"an inventory variable is wrong: {'; '.join(dict.fromkeys(played.bad_settings))}")
    silent = [{"name": "playbook", "ok": False, "detail": f"gave no answer: {ansible.complaint(played.output)}"}]
    answers = played.artifacts.get("gpu_runbooks_doctor", {})
    checks: dict[str, list[dict[str, Any]]] = {node: answers.get(node, silent) for node in nodes or inventory.nodes}
    unready = [node for node, its in checks.items() if not all(check["ok"] for check in its)]
    rows = (
        (node, check["name"], text("ok", "green") if check["ok"] else text("FAILED", "bold red"), check["detail"])
        for node, its in checks.items()
        for check in its
    )
    summary = text(f"\n{len(checks) - len(unready)} of {len(checks)} nodes are ready for repairs.")
    terminal.answer({"ok": not unready, "nodes": checks}, table(("Node", "Check", "", "Detail"), rows), summary)
    return Exit.NEEDS_A_PERSON if unready else Exit.OK
