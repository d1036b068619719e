"""The diagnose command."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TextIO

from ansible_collections.gpu.runbooks.plugins.module_utils.base.settings import Settings as NodeSettings
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.diagnose import diagnose as judge
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.memory import Memory
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import saved
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.snapshot import Snapshot

from ..engine.examined import Examined
from ..errors import BadInput
from . import screen
from .terminal import Exit, Terminal

# In the order in which they must be read.
_READERS: dict[str, Callable[[Snapshot, TextIO], None]] = {
    "--kernel-log": saved.add_kernel_log,
    "--smi-xml": saved.add_smi_xml,
    "--dcgm-diag": saved.add_dcgm_diag,
}


def diagnose(terminal: Terminal, node: str | None, files: Mapping[str, str | None]) -> Exit:
    given = {option: file for option, file in files.items() if file is not None}
    if not node and not given:
        raise BadInput(f"name a node, or give a file with {', '.join(_READERS)}")
    if list(given.values()).count("-") > 1:
        raise BadInput("only one file can come from standard input")
    examined = _of_node(terminal, node, given) if node else _of_files(given, NodeSettings())
    terminal.answer(examined.document(), screen.render(examined))
    return Exit.OK if examined.diagnosis.verdict in (Verdict.HEALTHY, Verdict.DEGRADED) else Exit.NEEDS_A_PERSON


def _of_node(terminal: Terminal, name: str, files: Mapping[str, str]) -> Examined:
    # Here, because saved files alone need none of these, and they take most of a second to import.
    from ..engine.looking import look
    from ..settings import load
    from ..site.executors import executor_of
    from ..site.inventory import Inventory

    settings = load(terminal.config)
    inventory = Inventory.load(settings)
    node = inventory.resolve(name)
    if files:
        return _of_files(files, inventory.diagnosis_settings(node), node)
    with terminal.console.status(f"Reading {node}"):
        return look(executor_of(settings), settings, inventory, node)


def _of_files(files: Mapping[str, str], settings: NodeSettings, node: str | None = None) -> Examined:
    snapshot = Snapshot(is_saved=True)
    for option in filter(files.__contains__, _READERS):
        file = files[option]
        try:
            with _as_text(file) as stream:
                _READERS[option](snapshot, stream)
        except OSError as error:
            raise BadInput(f"{option} {file[:200]} cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise BadInput(f"{option} {file[:200]}: {error}") from None
    return Examined(node, snapshot, judge(snapshot, Memory(), settings))


def _as_text(file: str) -> TextIO:
    stream = io.BufferedReader(io.FileIO(sys.stdin.fileno() if file == "-" else Path(file)))
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), errors="replace")
