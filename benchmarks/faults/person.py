"""What people do to a node. The journal has it as theirs."""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Iterator

from gpu_runbooks.lab.faults.work import admin_drain, long_job
from gpu_runbooks.lab.fleet import Lab
from gpu_runbooks.lab.standins import disk, journal
from gpu_runbooks.lab.standins.machine import Machine
from tests.support.commands import SCRIPTS, playbook_argv

from .judge.history import INSPECTION, PLAYBOOK, RUN, Event
from .site import Site

# In the environment of all that a person starts, so that the observer can tell whose a command is.
ACTOR = "FAULT_RUN_ACTOR"
_OUTCOME = re.compile(r'"(\w+ \(\w+\): .*)')
# How a run by hand ends if it tells the person to run it again.
RUN_AGAIN_AFTER = re.compile(
    r'[("](scheduler_unavailable|unreachable|ledger_unusable|step_failed|jobs_running|ssh_down)[)"]'
)
_TRIES, _PAUSE_SECONDS = 6, 10
# The manual gives a pause a second or two to stop a playbook.
PAUSE_TAKES_SECONDS = 3


def drain(lab: Lab, node: str) -> bool:
    with _at(lab, node, "drain") as machine:
        admin_drain(machine, machine.gpus[0])
    return True


def undrain(lab: Lab, node: str) -> bool:
    with _at(lab, node, "undrain") as machine:
        return lift_drain(machine)


def lift_drain(machine: Machine) -> bool:
    """Whether there was one. A job from the queue starts at once, unless the node is reserved."""
    was_drained, machine.drain_reason = machine.drain_reason is not None, None
    if was_drained and machine.reachable and not (machine.processes or machine.is_reserved):
        long_job(machine, machine.gpus[0])
    return was_drained


def inspect_and_return(lab: Lab, node: str) -> None:
    """Puts on record how the node was left, and frees its place in the budget."""
    with _at(lab, node, INSPECTION) as machine:
        machine.drain_reason, machine.reachable = None, True


def run_command(site: Site, node: str) -> None:
    argv = [SCRIPTS / "gpu-runbooks", "--config", site.lab.config, "run", "-", "--yes", "--json"]
    _until_it_ends(site, node, RUN, argv, f"node: {node}")


def run_playbook(site: Site, node: str) -> None:
    argv = playbook_argv(site.lab, "remediate", "--extra-vars=runbook_allow_reboot=true", limit=node)
    _until_it_ends(site, node, PLAYBOOK, argv)


def _until_it_ends(site: Site, node: str, actor: str, argv: list[object], stdin: str = "") -> None:
    """After a kill or an outage the manual says to run the same command again."""
    for _ in range(_TRIES):
        since, environment = time.time(), {**os.environ, ACTOR: actor}
        done = subprocess.run(list(map(str, argv)), input=stdin, capture_output=True, text=True, env=environment)
        said = "".join(_OUTCOME.findall(done.stdout)[-1:])
        site.record(node, Event.RAN_BY_HAND, actor=actor, since=since, status=done.returncode, said=said)
        with (site.lab.node(node) / "by-hand.log").open("a") as log:
            log.write(done.stdout + done.stderr)
        if done.returncode >= 0 and not RUN_AGAIN_AFTER.search(said.partition(": ")[0] or done.stdout):
            return
        time.sleep(_PAUSE_SECONDS)


@contextlib.contextmanager
def _at(lab: Lab, node: str, what: str) -> Iterator[Machine]:
    folder = lab.node(node)
    with disk.change(folder) as machine, journal.entry(folder, machine, what, by_person=True):
        yield machine
