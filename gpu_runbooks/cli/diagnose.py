"""The diagnose command: live nodes, or the files that a ticket holds."""

from __future__ import annotations

from collections.abc import Mapping

from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose as diagnose_snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.components.saved import SavedFiles
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings as NodeSettings

from ..errors import BadInput
from ..model.node_report import NodeReport, document_of_log, document_of_nodes
from .node_screen import render, render_many
from .saved_files import names_in, opened
from .terminal import Exit, Terminal

_MAX_UNPACKED_MIB = 512


def diagnose(terminal: Terminal, node: str | None, files: Mapping[str, str | None]) -> Exit:
    given = {kind: file for kind, file in files.items() if file is not None}
    if not node and not given:
        raise BadInput(f"name a node, or give a file with {', '.join(f'--{kind}' for kind in files)}")
    if list(given.values()).count("-") > 1:
        raise BadInput("only one file can come from standard input")
    is_hostlist = bool(node) and any(sign in str(node) for sign in "[,")
    if is_hostlist and given:
        raise BadInput("files go with one node, or with none; a log of several hosts gives a verdict for each")
    reports = _diagnose_nodes(terminal, node, given) if node else _diagnose_files(given, NodeSettings())
    if is_hostlist:
        terminal.emit(document_of_nodes(reports), render_many(reports))
    elif reports[1:]:
        terminal.emit(document_of_log(reports), render_many(reports))
    else:
        terminal.emit(reports[0].document(), render(reports[0]))
    are_usable = all(it.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED) for it in reports)
    return Exit.OK if are_usable else Exit.NEEDS_ATTENTION


def _diagnose_nodes(terminal: Terminal, hostlist: str, files: Mapping[str, str]) -> list[NodeReport]:
    # Imported here: these take most of a second, and diagnosing saved files needs none of them.
    from ..engine.inspection import inspect_nodes
    from ..executors.local import executor_of
    from ..inventory.hosts import Inventory
    from ..settings import load

    settings = load(terminal.config)
    inventory = Inventory.load(settings)
    nodes = list(dict.fromkeys(map(inventory.resolve, names_in(hostlist))))
    if files:
        return _diagnose_files(files, inventory.diagnosis_settings(nodes[0]), nodes[0])
    with terminal.console.status(f"Reading {hostlist}"):
        return inspect_nodes(executor_of(settings), settings, inventory, nodes)


def _diagnose_files(files: Mapping[str, str], settings: NodeSettings, node: str | None = None) -> list[NodeReport]:
    saved = SavedFiles()
    for kind, file in files.items():
        with opened(file, f"--{kind}", _MAX_UNPACKED_MIB) as stream:
            saved.add(kind, stream)
    try:
        snapshots = saved.snapshots(node)
    except ValueError as error:
        raise BadInput(str(error)) from None
    return [
        NodeReport(node or host, snapshot, diagnose_snapshot(snapshot, NodeHistory(), settings), log_host=host)
        for host, snapshot in snapshots.items()
    ]
