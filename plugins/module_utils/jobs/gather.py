"""Reads a job's output and flight recorder dumps on a node, with the rights of the job's owner."""

from __future__ import annotations

import contextlib
import glob
import os
import pwd
import re
import stat
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Iterator, List, Mapping, Optional, Sequence

from ..base import host
from ..base.probe import Probe
from ..base.records import Record
from ..model.job_report import JobRun
from . import pods
from .flight_recorder import Traces
from .output import Output

_MAX_FILES = 20_000
# Of a longer file, only the end is read.
_MAX_BYTES = 2 << 30
# A file that was last written outside the run, by more than this many seconds, is another job's.
_SLACK = 120
_NOT_TEXT = re.compile(r"\.(pt|pth|bin|ckpt|safetensors|distcp|npy|npz|pkl|gz|zip|tar|sqlite|nsys-rep)$|tfevents")


@dataclass
class Files(Record):
    output: Output = field(default_factory=Output)
    traces: Traces = field(default_factory=Traces)
    # Seconds since its output was last written. None if none was read.
    quiet_for: Optional[float] = None
    gaps: List[str] = field(default_factory=list)


@dataclass
class Search:
    job: JobRun
    # Patterns with %j for the job's number, %u for its owner, %h for their home and %w for the job's folder.
    logs: Sequence[str]
    traces: Sequence[str]
    # This node reads the scheduler's own output file, and everything on shared file systems.
    reads_shared: bool
    containers: Sequence[pods.Container] = ()


def start(search: Search, timeout: float) -> Probe[Files]:
    """In a child, because the owner's rights cannot be given back, and a file server may hang."""
    return Probe(lambda: [_read(search, timeout)], timeout)


def _read(search: Search, timeout: float) -> Files:
    found, job, table = Files(), search.job, host.mounts()
    if job.has_pods:
        return _read_pods(search, timeout)
    if job.uid is None:
        return found
    home = _become(job.uid)
    own = [host.path(it) for it in job.output_files]

    def matching(patterns: Sequence[str]) -> list[Path]:
        values = {"%j": job.number, "%u": job.owner, "%h": home, "%w": job.work_dir}
        filled = (_filled(it, {name: glob.escape(value) for name, value in values.items()}) for it in patterns)
        ours = (it for it in filled if search.reads_shared or host.is_local(it, table))
        root = glob.escape(str(host.path("/")).rstrip("/"))
        names = (name for it in ours for name in glob.iglob(f"{root}{it}"))  # noqa: PTH207
        return sorted(set(map(Path, islice(names, _MAX_FILES))))

    dumps = matching(search.traces)
    taken = {*own, *dumps}
    logs = (it for it in matching(search.logs) if it not in taken and not _NOT_TEXT.search(it.name))
    others = [it for it in logs if not _is_another_jobs(str(it), job)]
    for file in [*(own if search.reads_shared else ()), *others]:
        with _noting_errors(found, file, is_needed=file in own), _opened(file, job, is_named=file in own) as stream:
            status = os.fstat(stream.fileno())
            stream.seek(max(status.st_size - _MAX_BYTES, 0))
            with open(stream.fileno(), encoding="utf-8", errors="replace", closefd=False) as text:
                found.output.add(text, str(file))
            found.quiet_for = min(time.time() - status.st_mtime, found.quiet_for or float("inf"))
    for file in dumps:
        with _noting_errors(found, file, is_needed=False), _opened(file, job, is_named=False) as stream:
            found.traces.add(stream, file.name)
    return found


def _read_pods(search: Search, timeout: float) -> Files:
    """Only dumps, since the API server has the output. Each container may run as another user."""
    found = Files()
    views = pods.views(search.job, search.containers)
    for probe in [Probe(partial(_dumps_in, it, search), max(timeout - 2, 1)) for it in views]:
        report = probe.report()
        for part in report.items:
            found.traces.merge(part.traces)
            found.gaps += part.gaps
        found.gaps += [f"a pod's files: {report.error}"] * bool(report.error)
    return found


def _dumps_in(view: pods.View, search: Search) -> Iterator[Files]:
    found, job = Files(), search.job
    values = {"%j": glob.escape(job.id.partition("/")[2]), "%u": job.owner, "%w": glob.escape(view.work_dir)}
    patterns = {_filled(it, {**values, "%h": home}) for it in search.traces for home in ("/root", "/home/*")}
    ours = [it for it in sorted({*patterns, *job.trace_patterns}) if search.reads_shared or view.is_local(it)]
    for name, stream in islice(pods.files(view, ours), _MAX_FILES):
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode) and view.uid in (0, status.st_uid) and _is_of_the_run(status, job):
            try:
                found.traces.add(stream, name)
            except ValueError as error:
                found.gaps = [*found.gaps[:9], str(error)]
    yield found


def _filled(pattern: str, values: Mapping[str, str]) -> str:
    return re.sub("%[juhw]", lambda it: values[it[0]], pattern)


def _is_of_the_run(status: os.stat_result, job: JobRun) -> bool:
    return (job.ended_ago or 0) - _SLACK <= time.time() - status.st_mtime <= job.started_ago + 1


def _is_another_jobs(name: str, job: JobRun) -> bool:
    """The job's number also matches within a longer one, and an array's number is that of one of its tasks."""
    array, _, index = job.id.partition("_")
    numbers = re.findall(r"\d+", name.rpartition(f"{job.work_dir}/")[2])
    is_a_sibling = bool(index) and any(int(it) != int(index) for it in re.findall(rf"(?<!\d){array}_(\d+)", name))
    return is_a_sibling or (job.number not in numbers and any(job.number in it for it in numbers))


def _become(uid: int) -> str:
    """Gives the user's home. For one that the node does not know, it keeps no group at all."""
    try:
        user = pwd.getpwuid(uid)
        name, group, home = user.pw_name, user.pw_gid, user.pw_dir
    except KeyError:
        name, group, home = "", 65534, "/nonexistent"
    if uid != os.geteuid():
        os.setgroups(os.getgrouplist(name, group) if name else [])
        os.setgid(group)
        os.setuid(uid)
    return home


def _opened(file: Path, job: JobRun, *, is_named: bool) -> BinaryIO:
    """Refuses what the owner may read but has not written, so that a link shows nobody else's output."""
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_uid == job.uid and (is_named or _is_of_the_run(status, job)):
        return os.fdopen(descriptor, "rb", buffering=0)
    os.close(descriptor)
    raise PermissionError(0, f"it is not a plain file of {job.owner}")


@contextlib.contextmanager
def _noting_errors(found: Files, file: Path, *, is_needed: bool) -> Iterator[None]:
    name = str(file)[len(str(host.path("/")).rstrip("/")) :]
    try:
        yield
    except OSError as error:
        found.gaps += [f"{name}: {error.strerror}"] * is_needed
    except ValueError as error:
        found.gaps = [*found.gaps[:9], f"{name}: {error}"]
