"""Job 20001, which runs on every node of the lab: Slurm's record of it, and the answers about it."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import disk, slurm
from .machine import Refusal

NUMBER, FOLDER = 20001, "/home/trainer"


@dataclass
class Job:
    nodes: list[str]
    started_at: float = field(default_factory=lambda: time.time() - 1800)
    state: str = "RUNNING"
    ended_at: float = 0
    restarts: int = 0
    # The fault that has stopped it, and that fault's node and GPU.
    fault: str = ""
    culprit: str = ""
    gpu: int = 0
    number: int = NUMBER

    @property
    def output(self) -> str:
        return f"{FOLDER}/slurm-{self.number}.out"

    def requeued(self) -> Job:
        """It starts again at once, on nodes outside the lab."""
        elsewhere = [f"peer{it + 1}" for it in range(len(self.nodes))]
        return Job(elsewhere, time.time(), restarts=self.restarts + 1, number=self.number)


def load(lab: Path) -> Job:
    file = lab / "job.json"
    if file.exists():
        return Job(**json.loads(file.read_bytes()))
    return Job(sorted(it.name for it in (lab / "nodes").iterdir()))


def save(lab: Path, job: Job) -> None:
    draft = lab / f".job.{os.getpid()}"
    draft.write_text(json.dumps(asdict(job)))
    draft.replace(lab / "job.json")


def is_about_it(lab: Path, name: str, arguments: Sequence[str]) -> bool:
    """Whether a command asks for a whole job, or requeues this one after a fault has made it the lab's."""
    is_requeue = name == "scontrol" and list(arguments) == ["requeue", str(NUMBER)] and (lab / "job.json").exists()
    return is_requeue or name == "sacct" or (name == "squeue" and "WorkDir" in arguments[-1])


def answer(lab: Path, name: str, arguments: Sequence[str]) -> str:
    if name == "sacct":
        return ""
    job = load(lab)
    if name == "scontrol":
        return _requeue(lab, job)
    if f"--jobs={NUMBER}" not in arguments:
        raise Refusal(1, slurm.NO_SUCH_JOB)
    return squeue(job, arguments)


def squeue(job: Job, arguments: Sequence[str]) -> str:
    start, end = slurm.stamp(job.started_at), slurm.stamp(job.ended_at)
    values: dict[str, object] = {"State": job.state, "UserName": "trainer", "UserId": os.getuid()}
    values.update(JobArrayID=job.number, JobID=job.number)
    values.update(NodeList=",".join(job.nodes), StartTime=start, EndTime=end if job.ended_at else "NONE")
    values.update(WorkDir=FOLDER, Name="train", RestartCnt=job.restarts, Requeue=1, BatchFlag=1)
    values.update(StdOut=f"{FOLDER}/slurm-%j.out", StdErr=f"{FOLDER}/slurm-%j.out")
    columns = (it.partition(":") for it in arguments[-1].partition("=")[2].split(","))
    return "".join(f"{values[column]}{suffix}" for column, _, suffix in columns) + "\n"


def _requeue(lab: Path, job: Job) -> str:
    for name in (it for it in job.nodes if (lab / "nodes" / it).is_dir()):
        with disk.change(lab / "nodes" / name) as machine:
            if any(it.job == NUMBER for it in machine.processes):
                machine.actions += ["job_restart"] * (machine.drain_reason is not None)
                machine.end_job(NUMBER)
    save(lab, job.requeued())
    return ""
