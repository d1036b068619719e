"""The diagnose command: live nodes, or the files that a ticket holds."""

from __future__ import annotations

import gzip
import io
import json
import sys
import zlib
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from ansible_collections.gpu.runbooks.plugins.module_utils.components.registry import diagnose as diagnose_snapshot
from ansible_collections.gpu.runbooks.plugins.module_utils.components.saved import SavedFiles
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import expand_hostlist
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import NodeHistory
from ansible_collections.gpu.runbooks.plugins.module_utils.model.settings import Settings as NodeSettings

from ..errors import BadInput
from ..model.node_report import NodeReport, document_of_log, document_of_nodes
from .node_screen import render, render_many
from .terminal import Exit, Terminal

_MAX_NODES, _MAX_UNPACKED_MIB = 10_000, 512
_GZIP = b"\x1f\x8b"
# By their first bytes.
_OTHER_PACKINGS = {b"PK\x03\x04": "zip", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bzip2"}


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
    nodes = list(dict.fromkeys(map(inventory.resolve, _names_in(hostlist))))
    if files:
        return _diagnose_files(files, inventory.diagnosis_settings(nodes[0]), nodes[0])
    with terminal.console.status(f"Reading {hostlist}"):
        return inspect_nodes(executor_of(settings), settings, inventory, nodes)


def _names_in(hostlist: str) -> list[str]:
    try:
        names = list(islice(expand_hostlist(hostlist), _MAX_NODES + 1))
    except ValueError:
        names = []
    if not names or hostlist.count("[") != hostlist.count("]"):
        raise BadInput(f"{hostlist[:200]!r} is not a list of nodes such as gpu[01-04,07]")
    if len(names) > _MAX_NODES:
        raise BadInput(f"{hostlist[:200]} has more than {_MAX_NODES:,} nodes")
    return names


def _diagnose_files(files: Mapping[str, str], settings: NodeSettings, node: str | None = None) -> list[NodeReport]:
    saved = SavedFiles()
    for kind, file in files.items():
        try:
            with _as_text(file) as stream:
                saved.add(kind, stream)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise BadInput(f"--{kind} {file[:200]}: its gzip data is cut off or damaged") from None
        except OSError as error:
            raise BadInput(f"--{kind} {file[:200]} cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise BadInput(f"--{kind} {file[:200]}: {error}") from None
    try:
        snapshots = saved.snapshots(node)
    except ValueError as error:
        raise BadInput(str(error)) from None
    return [
        NodeReport(node or host, snapshot, diagnose_snapshot(snapshot, NodeHistory(), settings), log_host=host)
        for host, snapshot in snapshots.items()
    ]


class _Unpacked(gzip.GzipFile):
    def readinto(self, buffer: Any) -> int:
        if self.tell() > _MAX_UNPACKED_MIB * 1024**2:
            raise ValueError(f"it unpacks to more than {_MAX_UNPACKED_MIB} MiB")
        return super().readinto(buffer)


def _as_text(file: str) -> TextIO:
    stream: io.BufferedReader[Any] = io.BufferedReader(io.FileIO(sys.stdin.fileno() if file == "-" else Path(file)))
    if stream.peek(2).startswith(_GZIP):
        stream = io.BufferedReader(_Unpacked(fileobj=stream), 1 << 16)
    first = stream.peek(4)[:4]
    if packing := "tar" if stream.peek(262)[257:262] == b"ustar" else _OTHER_PACKINGS.get(first):
        raise ValueError(f"it is packed with {packing}; unpack it first")
    return io.TextIOWrapper(stream, json.detect_encoding(first), errors="replace")
