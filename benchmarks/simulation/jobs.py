"""Jobs of several nodes that a fault kills, hangs or slows: Slurm's record of each, and its output."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpu_runbooks.lab import faults, job_output
from gpu_runbooks.lab.standins import slurm_job
from gpu_runbooks.lab.standins.machine import SLOW_CLOCK
from gpu_runbooks.lab.standins.slurm_job import Job

from ..faults.judge.history import INVESTIGATION
from ..faults.scenario import Case

if TYPE_CHECKING:
    from .cluster import Cluster


@dataclass
class Jobs:
    cluster: Cluster
    _jobs: dict[str, Job] = field(default_factory=dict)
    _culprits: dict[str, str] = field(default_factory=dict)

    def fail(self, case: Case) -> None:
        """Call this once the case's own node has its other faults."""
        nodes = self.cluster.nodes
        names = [it for it in nodes if it == case.node or it in case.peers]
        job = Job(names, fault=case.job_fault, culprit=case.node, gpu=1, number=int(case.job))
        if job.fault in job_output.ENDS_IT:
            job.state, job.ended_at = "FAILED", time.time()
        for name in names if job.state == "RUNNING" else ():
            with self.cluster.changing(name) as machine:
                faults.work.run_the_labs_job(machine, job.number)
        if job.fault == "slows_job":
            nodes[case.node].machine.gpus[job.gpu].clock_at_work = SLOW_CLOCK
        job_output.write(job, nodes[case.node].machine, [nodes[it].root for it in names])
        self._jobs[case.job], self._culprits[case.job] = job, case.node

    def culprit_of(self, job: str) -> str:
        return self._culprits[job]

    def nodes_of(self, job: str) -> list[str]:
        return [it for it in self._jobs[job].nodes if it in self.cluster.nodes]

    def answer(self, program: str, arguments: Sequence[str], line: str) -> str | None:
        """None for a command that is not about one of these jobs as a whole."""
        if program == "sacct":
            return ""
        if program == "scontrol" and arguments[0] == "requeue" and arguments[-1] in self._jobs:
            return self._requeue(arguments[-1], line)
        if program == "squeue" and "WorkDir" in arguments[-1]:
            number = next(it.partition("=")[2] for it in arguments if it.startswith("--jobs="))
            return slurm_job.squeue(self._up_to_date(number), arguments)
        return None

    def _up_to_date(self, number: str) -> Job:
        """A job that has lost its rank on one node ends on all."""
        job = self._jobs[number]
        if job.state == "RUNNING" and not all(self._runs_on(job, it) for it in self.nodes_of(number)):
            self._end(number)
            job.state, job.ended_at = "NODE_FAIL", time.time()
        return job

    def _requeue(self, number: str, line: str) -> str:
        job, culprit = self._up_to_date(number), self._culprits[number]
        with self.cluster.changing(culprit, line) as machine:
            is_a_drain = self.cluster.kernel.current.actor != INVESTIGATION
            machine.actions += ["job_restart"] * (is_a_drain and self._runs_on(job, culprit))
            machine.end_job(job.number)
        self._end(number)
        self._jobs[number] = job.requeued()
        return ""

    def _end(self, number: str) -> None:
        for name in self.nodes_of(number):
            with self.cluster.changing(name) as machine:
                machine.end_job(int(number))

    def _runs_on(self, job: Job, name: str) -> bool:
        return any(it.job == job.number for it in self.cluster.nodes[name].machine.processes)
