"""Lists, signals, requeues and cancels a node's Slurm jobs."""

from __future__ import annotations

import contextlib
import re
import time
from functools import partial
from operator import not_
from typing import NamedTuple, Sequence

from ..base import host
from ..model import job
from ..model.job import Fate, Job
from ..model.outcome import Stop
from .slurm_client import Client, count_gpus

# None of these is text that a job's owner chooses. An older squeue leaves SLUID and Exclusive empty.
_FIELDS = (
    *("State", "JobArrayID", "JobID", "UserName", "NodeList", "Requeue", "BatchFlag", "RestartCnt"),
    *("SLUID", "OverSubscribe", "Exclusive"),
    *("tres-alloc", "tres-per-node", "tres-per-job", "tres-per-task", "tres-per-socket"),
)
# The owner's text that `scontrol show job` prints before the allocation.
_FREE_TEXT = ("Name", "Account", "QOS", "MCSLabel", "AllocNodes")
_ALLOCATION = "\n   JOB_GRES="
_SHARE = re.compile(r" {5}Nodes=(\S+) .*GRES=(\S*)")
UNKNOWN_JOB = "Invalid job id"
WAITING_STATES = {"PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
_ENDED_STATES = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"),
    *("OUT_OF_MEMORY", "REVOKED"),
}
# How a job ends that a signal has stopped, whether it traps the signal or not.
_AFTER_A_SIGNAL = {"COMPLETED", "FAILED", "COMPLETING"}
_COMPLETING_SECONDS = 10


class _Row(NamedTuple):
    """A job, a task of an array, or a component of a heterogeneous job."""

    state: str
    id: str
    number: str
    owner: str
    node_list: str
    requeue: str
    batch: str
    restarts: str
    sluid: str
    oversubscribe: str
    exclusive: str
    resources: str

    @property
    def may_have_gpus(self) -> bool:
        has_whole_nodes = self.exclusive != "NO" if self.exclusive else self.oversubscribe == "NO"
        return has_whole_nodes or "gpu" in self.resources

    def was_requeued_since(self, seen: Job) -> bool:
        return self.state in WAITING_STATES or int(self.restarts) != seen.restarts


def address(job_id: str) -> str:
    """Not the plain number: an array's last task has the array's, which means every task. Components move together."""
    return job_id.partition("+")[0]


def _format(fields: tuple[str, ...]) -> str:
    return "--Format=" + ",".join(f"{field}:|" for field in fields)


class Jobs:
    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node = client, node
        self._allocations: dict[_Row, list[tuple[list[str], str]]] = {}

    def on_node(self) -> list[Job]:
        here: dict[str, list[_Row]] = {}
        for row in self._list(f"--nodelist={self._node}"):
            if row.state not in WAITING_STATES | _ENDED_STATES:
                here.setdefault(address(row.id), []).append(row)
        return [self._job(rows) for rows in here.values()]

    def signal(self, job: Job, signal: str) -> bool:
        # To scancel, that signal means a cancellation. Without --full the batch script itself is not told.
        is_kill = signal in ("KILL", "SIGKILL", "9")
        return not is_kill and self._client.run("scancel", "--full", f"--signal={signal}", address(job.id)).ok

    def move(self, job: Job) -> str:
        # COMPLETING hides whether our signal has ended it or its owner has cancelled it.
        now = host.poll(
            partial(self._row_of, job),
            lambda row: not (row and row.state == "COMPLETING" and job.is_signalled),
            _COMPLETING_SECONDS,
            longest_pause=0.5,
        )
        if not now:
            return "it has ended, and Slurm has forgotten it"
        # On the signal it may have requeued itself, and be running elsewhere.
        if now.was_requeued_since(job):
            return ""
        if now.state in (*_ENDED_STATES, "COMPLETING") and not (job.is_signalled and now.state in _AFTER_A_SIGNAL):
            return f"it is {now.state} already"
        verb = ["scancel"] if job.fate is Fate.END else ["scontrol", "requeue"]
        command = self._client.run(*verb, address(job.id))
        return "" if command.ok else command.complaint

    def requeue_on_exit(self, jobs: Sequence[Job], until: float) -> None:
        """Requeue each signalled job that exits before then. One that goes on running is left alone."""
        watched = list(jobs)

        def requeue_exited(states: set[str]) -> list[Job]:
            with contextlib.suppress(Stop):
                watched[:] = [job for job in watched if not self._is_settled(job, states)]
            return watched

        # COMPLETING hides whether its owner has cancelled it, so that counts only when the time is up.
        host.poll(partial(requeue_exited, _ENDED_STATES), not_, until - time.time())
        requeue_exited({*_ENDED_STATES, "COMPLETING"})

    def _is_settled(self, job: Job, exited: set[str]) -> bool:
        """Requeues the job if it has exited. False while it runs, or if the requeue has to be tried again."""
        now = self._row_of(job)
        if not now or now.was_requeued_since(job):
            return True
        return now.state in exited and (now.state not in _AFTER_A_SIGNAL or not self.move(job))

    def _row_of(self, job: Job) -> _Row | None:
        return next((row for row in self._parts(job.id) if row.number == job.key), None)

    def _job(self, here: list[_Row]) -> Job:
        first = here[0]
        parts = (self._parts(first.id) if "+" in first.id else []) or here
        node_list = ",".join(dict.fromkeys(part.node_list for part in parts if part.node_list))
        nodes = len(set(job.expand_hostlist(node_list))) or 1
        where = f"{nodes} nodes: {node_list}" if nodes > 1 else "this node only"
        shares = [share for part in parts for share in self._allocation(part)]
        return Job(
            label=f"job {first.id} ({first.owner}, {where})",
            id=first.id,
            owner=first.owner,
            nodes=nodes,
            gpus=sum(count_gpus(gres) * len(names) for names, gres in shares) or None,
            gpus_here=sum(count_gpus(gres, whole_only=True) for names, gres in shares if self._node in names),
            node_list=node_list,
            key=first.number,
            other_keys=[*(row.number for row in here[1:]), *(row.sluid for row in here if row.sluid)],
            is_ending=all(row.state == "COMPLETING" for row in here),
            why_lost="" if all(part.requeue == part.batch == "1" for part in parts) else "Slurm cannot requeue it",
            restarts=int(first.restarts),
        )

    def _parts(self, job_id: str) -> list[_Row]:
        return self._list(f"--jobs={address(job_id)}")

    def _list(self, selection: str) -> list[_Row]:
        argv = ("squeue", "--all", "--noheader", "--states=all", selection, _format(_FIELDS))
        rows = (
            line.split("|", len(_Row._fields) - 1)
            for line in self._client.call(*argv, harmless=UNKNOWN_JOB).splitlines()
        )
        return sorted((_Row(*row) for row in rows if len(row) == len(_Row._fields)), key=lambda row: int(row.number))

    def _allocation(self, row: _Row) -> list[tuple[list[str], str]]:
        """Its nodes, in groups that have the same GRES. What it asked for does not say, as under --exclusive."""
        if not row.may_have_gpus:
            return []
        if row not in self._allocations:
            shown = self._client.call("scontrol", "--details", "show", "job", row.id, harmless=UNKNOWN_JOB)
            sections = shown.split(_ALLOCATION)[1:]
            if len(sections) > 1:
                texts = self._client.call("squeue", "--all", "--noheader", f"--jobs={row.id}", _format(_FREE_TEXT))
                sections = sections[texts.count(_ALLOCATION) :]
            lines = sections[0].split("\n   Min")[0].splitlines() if sections else []
            shares = filter(None, map(_SHARE.fullmatch, lines))
            self._allocations[row] = [(list(job.expand_hostlist(share[1])), share[2]) for share in shares]
        return self._allocations[row]
