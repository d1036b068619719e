"""One node's part in a network test of two: perftest's ib_write_bw on each of its ports."""

from __future__ import annotations

import re
import shutil
import time
from functools import partial
from typing import Iterator, Sequence

from ..base import host
from ..base.probe import Probe
from ..components.infiniband import Infiniband
from ..diagnosis.component import Depth, Request
from ..evidence import pci
from ..lifecycle import lease, validation
from ..model.run import Run
from ..model.settings import Settings
from ..model.snapshot import Snapshot

_PROGRAM = "ib_write_bw"
_FIRST_TCP_PORT, _SECONDS = 18515, 3
_SPEED = re.compile(r"^ *(\d+\.\d+) *$", re.MULTILINE)


def ports(settings: Settings) -> list[str]:
    """The ports that jobs use. Empty if perftest is not installed."""
    request = Request(settings, Depth.QUICK, Snapshot())
    found = Probe(partial(Infiniband().collect, request), settings.probe_timeout).report().items
    bridges = pci.switch_bridges()
    usable = (it for it in found if it.is_up and it.slot and it.slot not in bridges and not it.is_management)
    return [it.name for it in usable] if shutil.which(_PROGRAM) else []


def serve(run: Run, settings: Settings, names: Sequence[str], options: Sequence[str]) -> None:
    """Starts a server for each port. Each ends after its one test, or at the timeout."""
    lease.confirm(run, settings)
    validation.require_clear(settings)
    for at, name in enumerate(names):
        host.detach(partial(host.run, _command(at, name, options), settings.command_timeout))


def measure(
    run: Run, settings: Settings, names: Sequence[str], options: Sequence[str], server: str
) -> dict[str, float]:
    lease.confirm(run, settings)
    validation.require_clear(settings)

    def speed(argv: Sequence[str]) -> Iterator[float]:
        # The server may not listen yet.
        done = host.poll(
            lambda: host.run(argv, settings.probe_timeout),
            lambda it: "Couldn't connect" not in f"{it.output}{it.errors}",
            settings.probe_timeout / 3,
        )
        found = _SPEED.search(done.output)
        yield float(found[1]) if done.ok and found else 0

    commands = [[*_command(at, name, options), server] for at, name in enumerate(names)]
    probes = [Probe(partial(speed, it), 2 * settings.probe_timeout) for it in commands]
    return {name: next(iter(probe.report().items), 0) for name, probe in zip(names, probes)}


def record_failure(run: Run, settings: Settings, why: str) -> None:
    """Opens a fault in the ledger, so that validation keeps the node fenced until it is returned."""
    component = Infiniband()
    snapshot = Snapshot(boot_id=host.boot_id(), taken_at=time.time())
    with lease.held(run, settings) as ledger:
        ledger.history.open([component.fire("pair_test", component.device("ports"), why)], snapshot)


def _command(number: int, port: str, options: Sequence[str]) -> list[str]:
    card, _, index = port.partition("/")
    where = [f"--ib-dev={card}", f"--ib-port={index}", f"--port={_FIRST_TCP_PORT + number}"]
    return [_PROGRAM, *where, f"--duration={_SECONDS}", "--CPU-freq", "--report_gbits", "--output=bandwidth", *options]
