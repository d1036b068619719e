"""Users' jobs on a node, the ways in which they fail, and other people's drains."""

from __future__ import annotations

import time

from ..standins.machine import SLOW_CLOCK, Gpu, Machine, Process
from ..standins.slurm_job import NUMBER
from .registry import fault

# Utilisation, °C and MHz of eight healthy GPUs in one job. Half of them get air that the others have warmed.
_AT_WORK = (
    *((97, 57, 1965), (99, 66, 1890), (95, 55, 1980), (98, 68, 1875)),
    *((96, 67, 1905), (99, 58, 1950), (94, 65, 1920), (98, 56, 1980)),
)


@fault
def busy(machine: Machine, gpu: Gpu) -> None:
    """No fault: a job keeps all GPUs busy, each a little differently. It ends soon after a fence."""
    if any(other.utilisation for other in machine.gpus):
        return
    _start_work(machine, job=True, ends_after_fence=3)
    _put_to_work(machine)


@fault
def hot_gpu(machine: Machine, gpu: Gpu) -> None:
    """In a busy node, one GPU is far hotter than the others, but below every limit."""
    busy(machine, gpu)
    gpu.heat_at_work = 84


@fault
def slow_clock(machine: Machine, gpu: Gpu) -> None:
    """In a busy node, one GPU's clock is a third below the others'."""
    busy(machine, gpu)
    gpu.clock_at_work = SLOW_CLOCK


@fault
def kills_job(machine: Machine, gpu: Gpu) -> None:
    """Job 20001, on all nodes, dies of this node's fault. If it has none, its rank runs out of GPU memory."""


@fault
def fakes_ecc_error(machine: Machine, gpu: Gpu) -> None:
    """Job 20001 prints an ECC error of this GPU's rank, and exits. The node is well."""


@fault
def times_out_job(machine: Machine, gpu: Gpu) -> None:
    """Job 20001 dies of a collective that times out on every rank alike."""


@fault
def hangs_job(machine: Machine, gpu: Gpu) -> None:
    """Job 20001 still runs on all nodes, and has printed nothing for a quarter of an hour."""
    run_the_labs_job(machine)


@fault
def slows_job(machine: Machine, gpu: Gpu) -> None:
    """Job 20001 runs on all nodes, a third slower, since this GPU's clock is a third below all the others'."""
    run_the_labs_job(machine)
    gpu.clock_at_work = SLOW_CLOCK


def run_the_labs_job(machine: Machine, number: int = NUMBER) -> None:
    if all(it.job != number for it in machine.processes):
        cgroup = f"/system.slice/slurmstepd.scope/job_{number}"
        machine.processes.append(Process(number, "python", [it.minor for it in machine.gpus], 1000, cgroup, number))
    _put_to_work(machine)


@fault
def straggler(machine: Machine, gpu: Gpu) -> None:
    """In a busy node, one GPU works only two thirds of the time."""
    busy(machine, gpu)
    gpu.utilisation = 66


@fault
def job_stall(machine: Machine, gpu: Gpu) -> None:
    """A job's other GPUs spin while this one, which is healthy, does nothing."""
    _start_work(machine, job=True)
    for other in machine.gpus:
        other.utilisation, other.memory_in_use = 0 if other is gpu else 100, 80


@fault
def long_job(machine: Machine, gpu: Gpu) -> None:
    """A job that ends by itself a few seconds after the fence."""
    _start_work(machine, job=True, ends_after_fence=3)


@fault
def stuck_job(machine: Machine, gpu: Gpu) -> None:
    """A job that outlasts the drain deadline."""
    _start_work(machine, job=True)


@fault
def stray_process(machine: Machine, gpu: Gpu) -> None:
    """A user's process that the scheduler does not know of."""
    _start_work(machine, job=False)


@fault
def admin_drain(machine: Machine, gpu: Gpu) -> None:
    """A person has drained the node."""
    machine.drain_reason, machine.drained_at = "replacing a fan, do not resume", time.time()


@fault
def nhc_drain(machine: Machine, gpu: Gpu) -> None:
    """NHC has drained the node, with a reason that the lab's settings adopt."""
    if machine.drain_reason is None:
        machine.drain_reason, machine.drained_at = ("NHC: check_gpu_xid: Xid 119 in the kernel log", time.time())


def _put_to_work(machine: Machine) -> None:
    for gpu, at_work in zip(machine.gpus, _AT_WORK, strict=False):
        if not gpu.utilisation:
            (gpu.utilisation, gpu.heat_at_work, gpu.clock_at_work), gpu.memory_in_use = at_work, 80


def _start_work(machine: Machine, job: bool, ends_after_fence: float | None = None) -> None:
    pid = max((process.pid for process in machine.processes), default=19000 + 1000 * int(machine.name[3:])) + 1
    minors = [gpu.minor for gpu in machine.gpus]
    cgroup = f"/system.slice/slurmstepd.scope/job_{pid}" if job else "/user.slice"
    machine.processes.append(Process(pid, "python", minors, 1000, cgroup, pid if job else None, ends_after_fence))
