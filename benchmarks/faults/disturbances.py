"""The ways to disturb a repair. Each says whether it had an effect."""

import json
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.module_utils.base.process import ProcessId
from gpu_runbooks.lab.standins import disk, logins, slurm

from . import disks, person
from .scenario import Kind
from .site import Site


@dataclass(frozen=True)
class Call:
    """The command that is being held up."""

    node: str
    command: str
    moment: str
    pid: int


def _kill_runner(site: Site, call: Call, seconds: int) -> bool:
    return site.kill_runner()


def _kill_playbook(site: Site, call: Call, seconds: int) -> bool:
    """The lease names it. A look takes none, so there the task that made the call is killed."""
    ledger = site.ledger_folder(call.node) / "ledger.json"
    lease = json.loads(ledger.read_bytes()).get("lease") if ledger.exists() else None
    owner = ProcessId.from_dict(lease["owner"]) if lease else None
    victim = owner.pid if owner and owner.is_running() else _playbook_above(call.pid, site)
    if victim:
        os.kill(victim, signal.SIGKILL)
    return bool(victim)


def _playbook_above(pid: int, site: Site) -> int | None:
    ancestors = list(_ancestors(pid))
    runner = site.service.process.pid
    return ancestors[ancestors.index(runner) - 1] if runner in ancestors else None


def _ancestors(pid: int) -> Iterator[int]:
    while pid := logins.parent_of(pid):
        yield pid


def _cut_connection(site: Site, call: Call, seconds: int) -> bool:
    """Harsher than a real cut: the step on the node dies too."""
    folder = site.lab.node(call.node)

    def set_cut(is_cut_off: bool) -> None:
        with disk.change(folder) as machine:
            machine.is_cut_off = is_cut_off

    set_cut(True)
    logins.end_all(folder)
    site.later(call.node, seconds, partial(set_cut, False))
    return True


def _fill(folder: Path, site: Site, call: Call, seconds: int) -> bool:
    try:
        site.later(call.node, seconds, disks.fill(folder).unlink)
    except FileExistsError:
        return False
    return True


def _fill_runners_disk(site: Site, call: Call, seconds: int) -> bool:
    return _fill(site.state_folder, site, call, seconds)


def _fill_nodes_disk(site: Site, call: Call, seconds: int) -> bool:
    return _fill(site.ledger_folder(call.node), site, call, seconds)


def _stop_scheduler(site: Site, call: Call, seconds: int) -> bool:
    outage = slurm.outage_file(site.lab.folder)
    if outage.exists():
        return False
    outage.touch()
    site.later(call.node, seconds, outage.unlink)
    return True


def _by_hand(work: Callable[[Site, str], None], site: Site, call: Call, seconds: int) -> bool:
    site.later(call.node, 0, partial(work, site, call.node))
    return True


STRIKES: dict[Kind, Callable[[Site, Call, int], bool]] = {
    Kind.KILL_RUNNER: _kill_runner,
    Kind.KILL_PLAYBOOK: _kill_playbook,
    Kind.CUT_CONNECTION: _cut_connection,
    Kind.FILL_RUNNERS_DISK: _fill_runners_disk,
    Kind.FILL_NODES_DISK: _fill_nodes_disk,
    Kind.STOP_SCHEDULER: _stop_scheduler,
    Kind.RUN_BY_HAND: partial(_by_hand, person.run_command),
    Kind.PLAYBOOK_BY_HAND: partial(_by_hand, person.run_playbook),
    Kind.UNDRAIN: lambda site, call, _: person.undrain(site.lab, call.node),
    Kind.DRAIN: lambda site, call, _: person.drain(site.lab, call.node),
}
