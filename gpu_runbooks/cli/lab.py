"""The lab commands: create, inject, show, metrics and faults."""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path
from shlex import quote

from rich.console import RenderableType

from ..errors import BadInput, choose
from ..lab.faults import FAULTS
from ..lab.fleet import Lab, Scheduler
from ..lab.metrics import HostLabel, serving
from ..lab.platforms import Platform
from .terminal import Terminal, table, text


def create(terminal: Terminal, folder: Path, nodes: int, platform: str, scheduler: str) -> None:
    kinds = choose(Platform, platform, "--platform"), choose(Scheduler, scheduler, "--scheduler")
    try:
        lab = Lab.create(folder, nodes, *kinds)
    except OSError as error:
        raise BadInput(f"the lab cannot be made in {folder}: {error.strerror}") from None
    advice = (
        f"Made {nodes} nodes. Break one, then have it repaired:\n"
        f"  gpu-runbooks lab inject {quote(str(folder))} gpu01 xid119\n"
        f"  echo 'node: gpu01' | gpu-runbooks --config {quote(str(folder / lab.config.name))} run -"
    )
    terminal.emit({"inventory": lab.inventory, "config": lab.config, "nodes": lab.names}, text(advice))


def inject(terminal: Terminal, folder: Path, node: str, fault: str, gpu: int) -> None:
    Lab.open(folder).inject(node, fault, gpu)
    terminal.emit({"node": node, "fault": fault, "gpu": gpu}, text(f"{node}: {FAULTS[fault].__doc__}"))


def show(terminal: Terminal, folder: Path) -> None:
    lab = Lab.open(folder)
    terminal.emit({"nodes": lab.show()}, status_table(lab))


def metrics(terminal: Terminal, folder: Path, port: int, host_label: str) -> None:
    lab = Lab.open(folder)
    with serving(lab, port, choose(HostLabel, host_label, "--host-label")) as addresses:
        urls = {name: f"http://{address}/metrics" for name, address in addresses.items()}
        terminal.emit({"nodes": urls, "targets": lab.targets}, table(("Node", "Metrics"), urls.items()))
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()


def faults(terminal: Terminal) -> None:
    described = {name: fault.__doc__ for name, fault in FAULTS.items()}
    terminal.emit({"faults": described}, table(("Fault", "Effect"), described.items()))


def status_table(lab: Lab) -> RenderableType:
    yes_or_no = {True: text("yes", "green"), False: text("no", "red")}
    rows = (
        (
            name,
            yes_or_no[it["in_service"]],
            yes_or_no[it["healthy"]],
            ", ".join(it["actions"]) or None,
            it["drain_reason"],
        )
        for name, it in lab.show().items()
    )
    return table(("Node", "In service", "Healthy", "Actions", "Drain reason"), rows)
