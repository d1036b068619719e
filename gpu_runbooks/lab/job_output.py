"""What the lab's job 20001 writes, as `srun --label torchrun` would, when a fault is injected."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from .standins import disk, slurm_job
from .standins.machine import Machine
from .standins.slurm_job import Job

ENDS_IT, _LEAVES_IT_RUNNING = ("kills_job", "fakes_ecc_error", "times_out_job"), ("hangs_job", "slows_job")
_HUNG_FOR = 900
_WATCHDOG = "Process group watchdog thread terminated with exception: CUDA error: "
_TIMEOUT = (
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9317, OpType=ALLREDUCE, NumelIn=13107200, "
    "NumelOut=13107200, Timeout(ms)=1000) ran for 1004 milliseconds before timing out."
)
_OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.50 GiB. GPU {} has 310.00 MiB free."


def after(lab: Path, node: str, fault: str, gpu: int) -> None:
    """Updates the job and its output. A node's fault and kills_job may come in either order."""
    job = slurm_job.load(lab)
    if fault in (*ENDS_IT, *_LEAVES_IT_RUNNING):
        names = sorted(it.name for it in (lab / "nodes").iterdir())
        job = Job(names, restarts=job.restarts, fault=fault, culprit=node, gpu=gpu)
        if fault in ENDS_IT:
            job.state, job.ended_at = "FAILED", time.time() + 1
        slurm_job.save(lab, job)
    elif job.culprit != node:
        return
    write(job, disk.load(lab / "nodes" / job.culprit), [lab / "nodes" / it / "root" for it in job.nodes])


def write(job: Job, culprit: Machine, roots: Iterable[Path]) -> None:
    """Every node has a copy of the output, in place of a shared file system."""
    text = "".join(f"{line}\n" for line in _lines(job, culprit))
    for file in (root / job.output.lstrip("/") for root in roots):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (time.time() - _HUNG_FOR * (job.fault == "hangs_job"),) * 2)


def _lines(job: Job, machine: Machine) -> Iterator[str]:
    yield from (f"0: step {step} loss {3.1 - step / 1000:.4f}" for step in range(1160, 1165))
    if job.state == "RUNNING":
        return
    task, size = job.nodes.index(job.culprit), len(machine.gpus) + len(machine.absent)
    rank = task * size + job.gpu
    prefix = f"{task}: [rank{rank}]:"
    if job.fault == "fakes_ecc_error":
        yield f"{prefix}{_stamp(job, rank, -1)} {_WATCHDOG}uncorrectable ECC error encountered"
    elif job.fault == "kills_job" and machine.healthy:
        yield f"{prefix} Traceback (most recent call last):"
        yield f'{prefix}   File "{slurm_job.FOLDER}/train.py", line 88, in step'
        yield f"{prefix} {_OUT_OF_MEMORY.format(job.gpu)}"
    # A rank on a lost GPU or a dead node says nothing. The others shout.
    silent = range(task * size, (task + 1) * size) if job.fault != "times_out_job" else ()
    for other in (it for it in range(len(job.nodes) * size) if it not in silent):
        yield f"{other // size}: [rank{other}]:{_stamp(job, other, 0)} {_TIMEOUT}"
    yield from (f"srun: error: {name}: task {at}: Exited with exit code 1" for at, name in enumerate(job.nodes))


def _stamp(job: Job, rank: int, seconds_later: int) -> str:
    moment = time.strftime("%m%d %H:%M:%S", time.localtime(job.ended_at + seconds_later))
    return f"[E{moment}.{rank:09} ProcessGroupNCCL.cpp:632] [Rank {rank}]"
