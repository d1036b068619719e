"""The ways to disturb a repair. Each says whether it had an effect."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import ProcessId
from gpu_runbooks.lab.standins import disk, programs, slurm

from . import disks, person
from .judge.history import Event
from .scenario import Disturbance, Kind
from .site import Site


@dataclass(frozen=True)
class Call:
    """The command that is being held up."""

    node: str
    command: str
    moment: str
    pid: int

    @property
    def actor(self) -> str | None:
        """Who ran it by hand, if anyone did. A login clears the environment, so its ancestors are asked."""
        for pid in _ancestors(self.pid):
            with contextlib.suppress(OSError):
                for variable in Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0"):
                    if variable.startswith(f"{person.ACTOR}="):
                        return variable.partition("=")[2]
        return None


def _kill_runner(site: Site, call: Call, due: Disturbance) -> bool:
    if was_running := site.kill_runner():
        for node in site.in_play.copy():
            site.record(node, Event.INTERRUPTED)
    return was_running


def _kill_playbook(site: Site, call: Call, due: Disturbance) -> bool:
    playbook = _playbook_of(site, call)
    return playbook is not None and _kill(site, call, [playbook])


def _kill_step(site: Site, call: Call, due: Disturbance) -> bool:
    """The playbook and all below it, down to the command, which is thus never made."""
    playbook, line = _playbook_of(site, call), [call.pid, *_ancestors(call.pid)]
    return playbook in line and _kill(site, call, line[line.index(playbook) :: -1])


def _kill(site: Site, call: Call, pids: list[int]) -> bool:
    site.record(call.node, Event.INTERRUPTED)
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return True


def _playbook_of(site: Site, call: Call) -> int | None:
    """The lease names it. An inspection takes none, so it is found from the command."""
    ledger = site.ledger_folder(call.node) / "ledger.json"
    lease = json.loads(ledger.read_bytes() or "{}").get("lease") if ledger.exists() else None
    owner = ProcessId.from_dict(lease["owner"]) if lease else None
    return owner.pid if owner and owner.is_running() else _playbook_above(call.pid, site)


def _playbook_above(pid: int, site: Site) -> int | None:
    """The runner's child is the fork server, and that one's child is the playbook."""
    ancestors, runner = list(_ancestors(pid)), site.service.process.pid
    return ancestors[ancestors.index(runner) - 2] if runner in ancestors else None


def _ancestors(pid: int) -> Iterator[int]:
    while pid := programs.parent_of(pid):
        yield pid


def _cut_connection(site: Site, call: Call, due: Disturbance) -> bool:
    """Harsher than a real cut: the step on the node dies too."""
    folder = site.lab.node(call.node)

    def mend() -> None:
        with disk.change(folder) as machine:
            machine.is_cut_off = False

    # Under the lab's lock, so that no command dies between the journal and the node's state.
    with disk.change(folder) as machine:
        if machine.is_cut_off:
            return False
        machine.is_cut_off = True
        site.record(call.node, Event.INTERRUPTED)
        programs.end_logins(folder)
    site.later(call.node, due.seconds, mend)
    return True


def _fill(folder: Path, site: Site, call: Call, due: Disturbance) -> bool:
    try:
        site.later(call.node, due.seconds, disks.fill(folder).unlink)
    except FileExistsError:
        return False
    return True


def _fill_runners_disk(site: Site, call: Call, due: Disturbance) -> bool:
    return _fill(site.state_folder, site, call, due)


def _fill_nodes_disk(site: Site, call: Call, due: Disturbance) -> bool:
    if is_filled := _fill(site.ledger_folder(call.node), site, call, due):
        site.record(call.node, Event.NODES_DISK_FULL, until=time.time() + due.seconds)
    return is_filled


def _stop_scheduler(site: Site, call: Call, due: Disturbance) -> bool:
    outage = slurm.outage_file(site.lab.folder)
    if outage.exists():
        return False
    outage.touch()
    site.later(call.node, due.seconds, outage.unlink)
    return True


def _pause(site: Site, call: Call, due: Disturbance) -> bool:
    """It ends by itself."""
    seconds, began = 2 * person.PAUSE_TAKES_SECONDS + due.seconds, time.time()
    if has_paused := site.pause(call.node, seconds):
        time.sleep(person.PAUSE_TAKES_SECONDS)
        site.record(call.node, Event.PAUSED, until=began + seconds - 1, caller=programs.parent_of(call.pid))
    return has_paused


def _lose_ledger(site: Site, call: Call, due: Disturbance) -> bool:
    ledger = site.ledger_folder(call.node) / "ledger.json"
    if not ledger.exists():
        return False
    if due.draw < 1 / 2:
        ledger.unlink()
    else:
        ledger.write_bytes(b"")
    site.record(call.node, Event.LEDGER_LOST)
    return True


def _by_hand(work: Callable[[Site, str], None], site: Site, call: Call, due: Disturbance) -> bool:
    site.later(call.node, 0, partial(work, site, call.node))
    return True


STRIKES: dict[Kind, Callable[[Site, Call, Disturbance], bool]] = {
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
    Kind.PAUSE: _pause,
    Kind.LOSE_LEDGER: _lose_ledger,
    Kind.KILL_STEP: _kill_step,
}
