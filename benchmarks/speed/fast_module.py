"""The fast module against plain pipelining: the same reset by ansible-playbook, with and without it, in turn.

Ansible's start-up counts on both sides, so a repair through the fork server gains a larger share than this shows.
"""

import resource
import sys
from pathlib import Path
from statistics import median

from gpu_runbooks.lab.fleet import Lab
from tests.support.commands import playbook_argv

from . import bench

# Below this gain, the fast module is not worth its use of Ansible's private parts.
_SMALLEST_GAIN = 0.2


def measure(folder: Path, rounds: int) -> None:
    lab = bench.new_lab(folder, 2 * (rounds + 1))
    nodes, times = iter(lab.names), {True: [], False: []}
    for number in range(rounds + 1):
        # The order alternates, so that a rising or falling load favours neither side.
        for is_fast in (True, False) if number % 2 else (False, True):
            times[is_fast].append(_reset(lab, next(nodes), is_fast))
    for column, name in enumerate(("wall", "CPU")):
        # The first round only fills the caches.
        fast, plain = ([row[column] for row in times[is_fast][1:]] for is_fast in (True, False))
        print(f"  {name} time: fast module {_summary(fast)}; plain pipelining {_summary(plain)}")
        bench.judged(f"{name} time, to plain pipelining", median(fast) / median(plain), 1 - _SMALLEST_GAIN)


def _reset(lab: Lab, node: str, is_fast: bool) -> tuple[float, float]:
    """Wall and CPU seconds. The lab's node is a child process, so its CPU time counts too."""
    lab.inject(node, "xid119")
    before = _cpu_of_children()
    wall = bench.seconds(*playbook_argv(lab, "gpu_reset", "-e", f"runbook_fast_module={is_fast}", limit=node))
    cpu = _cpu_of_children() - before
    if (truth := lab.show()[node])["actions"] != ["reset"] or not truth["in_service"]:
        sys.exit(f"{node} did not come back after one reset: {truth}")
    return wall, cpu


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _summary(seconds: list[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
