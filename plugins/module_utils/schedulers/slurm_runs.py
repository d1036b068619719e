"""Finds one run of a Slurm job, in the queue or in accounting, and requeues one that has failed."""

from __future__ import annotations

import posixpath
import re
import secrets
import time
from datetime import datetime
from typing import Dict, Sequence

from ..base import host
from ..model.job import expand_hostlist
from ..model.job_report import JobRun, Phase
from ..model.outcome import Reason, Stop
from .slurm_client import Client, Node
from .slurm_jobs import UNKNOWN_JOB, WAITING_STATES, address

Row = Dict[str, str]
# By our name for each: squeue's field, and sacct's if every release has it.
_FIELDS = {
    "state": ("State", "State"),
    "id": ("JobArrayID", "JobID"),
    "number": ("JobID", "JobIDRaw"),
    "owner": ("UserName", "User"),
    "uid": ("UserId", "UID"),
    "nodes": ("NodeList", "NodeList"),
    "start": ("StartTime", "Start"),
    "end": ("EndTime", "End"),
    "folder": ("WorkDir", "WorkDir"),
    "name": ("Name", "JobName"),
    "restarts": ("RestartCnt", ""),
    "requeue": ("Requeue", ""),
    "batch": ("BatchFlag", ""),
    "output": ("StdOut", ""),
    "errors": ("StdErr", ""),
}
_PHASES = {
    **dict.fromkeys(("FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "BOOT_FAIL", "REQUEUED"), Phase.FAILED),
    **dict.fromkeys(("CANCELLED", "TIMEOUT", "PREEMPTED", "DEADLINE", "REVOKED"), Phase.CANCELLED),
    "COMPLETED": Phase.COMPLETED,
}
_COMPLETING_SECONDS = 10
_PLACEHOLDER = re.compile(r"%(\d{0,2})([%AaJjNnstux])")


def find(client: Client, job_id: str) -> JobRun:
    """The job's latest run that has started."""
    queued = _settled(client, job_id)
    is_over = queued and queued[0]["state"] in WAITING_STATES
    rows = queued if queued and not is_over else _accounted(client, job_id, queued)
    if not rows:
        said = "has not run yet, or was requeued on a cluster with no accounting" if queued else "is unknown to Slurm"
        raise Stop(Reason.JOB_NOT_FOUND, f"Job {job_id} {said}. Give its output to `diagnose-job --log`.")
    run = _run_of(rows)
    if is_over or not queued:
        run.has_later_run, run.why_lost = bool(queued), "Slurm has forgotten it, so it must be submitted again"
    for name, node in Node.each(client.call("scontrol", "--all", "show", "node")).items():
        if name in run.nodes:
            state = node.state()
            run.node_at.update(dict.fromkeys(state.names, name))
            run.unheard += [name] * ("NOT_RESPONDING" in node.flags)
    return run


def requeue(client: Client, job_id: str, restarts: int, *, check_mode: bool) -> tuple[str, bool]:
    """Requeues that run and no later one. Gives what the job does now, and whether this call has requeued it.

    The job is `queued`, `running` again, still `stopped`, or `gone`.
    """
    rows = _settled(client, job_id)
    if not rows:
        return "gone", False
    state = rows[0]["state"]
    if state in WAITING_STATES:
        return "queued", False
    if int(rows[0]["restarts"]) != restarts:
        has_failed = _PHASES.get(state) in (Phase.FAILED, Phase.CANCELLED)
        return "queued" if state in ("COMPLETING", "CONFIGURING") else "gone" if has_failed else "running", False
    if state == "COMPLETING":
        return "stopped", False
    # Its owner may have cancelled it since.
    if _PHASES.get(state) in (Phase.CANCELLED, Phase.COMPLETED):
        return "gone", False
    if not check_mode:
        command = client.run("scontrol", "requeue", address(rows[0]["id"]))
        if not command.ok:
            raise Stop(Reason.JOB_NOT_RESTARTED, f"Slurm did not requeue job {job_id}: {command.complaint}.")
        return "queued", True
    return "stopped", False


def _settled(client: Client, job_id: str) -> list[Row]:
    """A job that is completing does not yet say how it has ended. On a dead node it stays so for minutes."""

    def has_settled(rows: list[Row]) -> bool:
        return not rows or rows[0]["state"] != "COMPLETING"

    rows = host.poll(lambda: _queued(client, job_id), has_settled, _COMPLETING_SECONDS)
    if has_settled(rows):
        return rows
    # Accounting has its real state, and the nodes on which it has already ended.
    ended = [it for it in _accounted(client, job_id, rows) if it["start"] == rows[0]["start"]]
    return [{**rows[0], "state": it["state"].partition(" ")[0], "nodes": it["nodes"]} for it in ended] or rows


def _queued(client: Client, job_id: str) -> list[Row]:
    end = _separator()
    columns = ",".join(f"{field}:{end}" for field, _ in _FIELDS.values())
    argv = ("squeue", "--all", "--noheader", "--states=all", f"--jobs={address(job_id)}", f"--Format={columns}")
    texts = client.call(*argv, harmless=UNKNOWN_JOB).split(end)
    return _of_job(_rows(texts, list(_FIELDS)), job_id)


def _accounted(client: Client, job_id: str, queued: Sequence[Row]) -> list[Row]:
    """The latest run that has ended. Accounting lacks its files before Slurm 24.05, unless the queue still has them."""
    names, end = [name for name, (_, field) in _FIELDS.items() if field], _separator()
    common = ("--noheader", "--parsable", "--allocations", "--duplicates", f"--delimiter={end}")
    for more in (["output", "errors"], []):
        columns = ",".join([*(_FIELDS[name][1] for name in names), *(_FIELDS[name][0] for name in more)])
        command = client.run("sacct", *common, f"--jobs={address(job_id)}", f"--format={columns}")
        if command.ok:
            rows = _of_job(_rows(command.output.split(end), [*names, *more]), job_id)
            ended = [it for it in rows if it["end"][:1].isdecimal() and it["start"][:1].isdecimal()]
            latest = {it["id"]: it for it in sorted(ended, key=lambda it: it["end"])}
            files = {name: queued[0][name] for name in ("output", "errors")} if queued else {}
            return [{**it, **files, "restarts": str(len(ended) // len(latest) - 1)} for it in latest.values()]
    return []


def _separator() -> str:
    """A job's owner chooses its name and paths, which may hold any separator that is known beforehand."""
    return f"|x{secrets.token_hex(4)}|"


def _rows(texts: Sequence[str], names: Sequence[str]) -> list[Row]:
    starts = range(0, len(texts) - len(names), len(names))
    return [dict(zip(names, (it.strip("\n") for it in texts[at : at + len(names)]))) for at in starts]


def _of_job(rows: Sequence[Row], job_id: str) -> list[Row]:
    """Its components, if it is heterogeneous. Not an array's other tasks."""
    ours = {address(it["id"]) for it in rows if address(job_id) in (address(it["id"]), it["number"])}
    return sorted((it for it in rows if address(it["id"]) in ours), key=lambda it: int(it["number"]))


def _run_of(rows: Sequence[Row]) -> JobRun:
    first, now = rows[0], time.time()
    # Accounting says "CANCELLED by 1000".
    state = first["state"].partition(" ")[0]
    phase = _PHASES.get(state, Phase.RUNNING)
    nodes = list(dict.fromkeys(name for it in rows for name in expand_hostlist(it["nodes"])))
    if not (nodes and first["start"][:1].isdecimal()) or nodes == ["None assigned"]:
        raise Stop(Reason.JOB_NOT_FOUND, f"Job {first['id']} is {state}, and has never run on a node.")
    can_requeue = all(it.get("requeue") == it.get("batch") == "1" for it in rows)
    return JobRun(
        id=address(first["id"]),
        owner=first["owner"],
        state=state,
        phase=phase,
        nodes=nodes,
        started_ago=now - datetime.fromisoformat(first["start"]).timestamp(),
        ended_ago=None if phase is Phase.RUNNING else now - datetime.fromisoformat(first["end"]).timestamp(),
        restarts=int(first["restarts"]),
        why_lost="" if can_requeue else "Slurm cannot requeue it",
        uid=int(first["uid"]),
        number=first["number"],
        work_dir=first["folder"],
        output_files=_output_files(first, nodes[0]),
    )


def _output_files(row: Row, first_node: str) -> list[str]:
    array, _, index = row["id"].partition("_")
    values = {"%": "%", "A": array, "a": index or "4294967294", "N": first_node, "n": "0", "t": "0", "s": "batch"}
    values.update(J=row["number"], j=row["number"], u=row["owner"], x=row["name"])
    # An older squeue gives a plain job's default for an array's task too.
    unset = ("", "N/A", "(null)", f"{row['folder']}/slurm-{row['number']}.out")
    given = [it for it in (row.get("output", ""), row.get("errors", "")) if it not in unset]
    names = [*["slurm-%A_%a.out" if index else "slurm-%j.out"] * (row.get("output", "") in unset), *given]
    expanded = (_PLACEHOLDER.sub(lambda it: values[it[2]].zfill(int(it[1] or 0)), name) for name in names)
    return list(dict.fromkeys(posixpath.join(row["folder"], it) for it in expanded))
