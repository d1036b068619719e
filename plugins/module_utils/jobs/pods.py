"""Reaches a Kubernetes job's flight recorder dumps and NCCL's RAS from the node, running nothing in its pods."""

from __future__ import annotations

import contextlib
import ctypes
import fnmatch
import glob
import os
import posixpath
import re
import stat
from pathlib import Path
from typing import BinaryIO, Iterator, NamedTuple, Sequence

from ..base import host
from ..model.job import job_of
from ..model.job_report import JobRun

_CLONE_NEWNET = 0x40000000
_NO_LINKS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Container(NamedTuple):
    pod: str
    # Of one of its processes, below /proc.
    process: Path


class View(NamedTuple):
    """Files as the job sees them, and whose rights it has to them."""

    folder: Path
    mounted_at: str
    work_dir: str
    uid: int
    groups: list[int]
    mounts: list[host.Mount]

    def absolute(self, pattern: str) -> str:
        return posixpath.normpath(posixpath.join(glob.escape(self.work_dir), pattern))

    def is_local(self, pattern: str) -> bool:
        return host.is_local(self.absolute(pattern), self.mounts)


def containers(job: JobRun) -> list[Container]:
    """Those of the job that run on this node, in rank order."""
    order, found = {pod: rank for rank, pod in enumerate(job.running_pods)}, {}
    for process in sorted(host.path("/proc").glob("[0-9]*"), key=lambda it: int(it.name)) if order else ():
        cgroup = host.read(process / "cgroup") or ""
        if cgroup not in found and (pod := job_of(cgroup) or "") in order:
            found[cgroup] = Container(pod, process)
    return sorted(found.values(), key=lambda it: order[it.pod])


def join_network(container: Container) -> None:
    """For a child process. RAS listens only on the pod's own loopback."""
    with (container.process / "ns/net").open("rb") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def views(job: JobRun, running: Sequence[Container]) -> Iterator[View]:
    """Once a pod has ended, only its hostPath volumes are left."""
    for _, process in running:
        ids = dict(re.findall(r"^(Uid|Gid|Groups):\t(.*)", host.read(process / "status") or "", re.MULTILINE))
        with contextlib.suppress(OSError, KeyError):
            groups = list(map(int, [ids["Gid"].split()[0], *ids["Groups"].split()]))
            work_dir, mounts = os.readlink(process / "cwd"), host.mounts(f"/proc/{process.name}/mounts")
            yield View(process / "root", "/", work_dir, int(ids["Uid"].split()[0]), groups, mounts)
    for mounted_at, folder in {} if running else job.host_folders.items():
        kind = "rootfs" if host.is_local(folder, host.mounts()) else "shared"
        mounts = [host.Mount(folder, "/", kind, [])]
        yield View(host.path(folder), mounted_at, job.work_dir or "/", job.uid or 0, job.groups or [65534], mounts)


def files(view: View, patterns: Sequence[str]) -> Iterator[tuple[str, BinaryIO]]:
    """For a child process, which takes the job's rights for good.

    No link is followed: from here, one that the job has made could lead to the node's own files.
    """
    try:
        root = os.open(view.folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    if view.uid != os.geteuid():
        os.setgroups(view.groups)
        os.setgid(view.groups[0])
        os.setuid(view.uid)
    above = Path(view.mounted_at).parts[1:]
    for pattern in patterns:
        parts = Path(view.absolute(pattern)).parts[1:]
        if len(parts) > len(above) and all(map(fnmatch.fnmatchcase, above, parts)):
            yield from _matches(root, parts[len(above) :])


def _matches(folder: int, parts: Sequence[str]) -> Iterator[tuple[str, BinaryIO]]:
    is_pattern = glob.escape(parts[0]) != parts[0]
    for name in sorted(fnmatch.filter(os.listdir(folder), parts[0])) if is_pattern else parts[:1]:
        with contextlib.suppress(OSError):
            mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
            if parts[1:] and stat.S_ISDIR(mode):
                inner = os.open(name, _NO_LINKS | os.O_DIRECTORY, dir_fd=folder)
                try:
                    yield from _matches(inner, parts[1:])
                finally:
                    os.close(inner)
            elif not parts[1:] and stat.S_ISREG(mode):
                with os.fdopen(os.open(name, _NO_LINKS, dir_fd=folder), "rb", buffering=0) as stream:
                    yield name, stream
