"""Files, commands and polling on the machine that a module runs on."""

from __future__ import annotations

import fcntl
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, NamedTuple, Sequence, TypeVar

T = TypeVar("T")

# Seconds between checks on a child process. A repair runs dozens, and Popen.wait sleeps up to 50 ms.
CHILD_PAUSE = 0.001
_SLURM_OPTIONS = ("SQUEUE_", "SCANCEL_", "SCONTROL_", "SACCTMGR_", "SLURM_TIME_FORMAT", "SLURM_JSON", "SLURM_YAML")
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "tmpfs", "overlay", "rootfs", "sysfs", "pstore"}
_BOOT_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Mount(NamedTuple):
    source: str
    point: str
    kind: str
    options: list[str]


def path(absolute: str) -> Path:
    """Resolve a path on the node. GPU_RUNBOOKS_ROOT gives the node's root folder if that is not /."""
    return Path(os.environ.get("GPU_RUNBOOKS_ROOT", "/"), absolute.lstrip("/"))


def read(file: Path) -> str | None:
    """Read a /proc or /sys entry. None if it cannot be read."""
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return None


def number(file: Path) -> int | None:
    text = read(file) or ""
    return int(text) if text.isdecimal() else None


def mounts(table: str = "/proc/mounts") -> list[Mount]:
    """The lines of /proc/mounts, or of a table like it."""
    rows = (line.split() for line in (read(path(table)) or "").splitlines() if not line.lstrip().startswith("#"))
    return [Mount(_unescaped(it[0]), _unescaped(it[1]), it[2], it[3].split(",")) for it in rows if it[3:]]


def is_local(absolute: str, table: Sequence[Mount]) -> bool:
    """Whether only this node sees that path. A file system of any unknown kind may be shared."""
    above = [it for it in table if f"{absolute}/".startswith(f"{it.point.rstrip('/')}/")]
    return not above or max(reversed(above), key=lambda it: len(it.point)).kind in _LOCAL


def addresses() -> list[str]:
    """The node's IPv4 addresses, without loopback."""
    table = read(path("/proc/net/fib_trie")) or ""
    return sorted({it for it in re.findall(r"([\d.]+)\n +/32 host LOCAL", table) if not it.startswith("127.")})


def _unescaped(text: str) -> str:
    return re.sub(r"\\([0-3][0-7]{2})", lambda code: chr(int(code[1], 8)), text) if "\\" in text else text


def boot_id() -> str | None:
    found = read(path("/proc/sys/kernel/random/boot_id")) or ""
    return found if _BOOT_ID.fullmatch(found) else None


def booted_at() -> float:
    """On the node's own clock, in whole seconds."""
    lines = (read(path("/proc/stat")) or "").splitlines()
    return next((float(it.split()[1]) for it in lines if it.startswith("btime ")), 0)


def uptime() -> float:
    return float((read(path("/proc/uptime")) or "0").split()[0])


def write_durably(file: Path, text: str) -> None:
    """Replace a file so that a power cut leaves the old text or the new, never a part."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.new")
    with draft.open("w", encoding="utf-8") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


@dataclass
class Command:
    """A program's result. The status is None if it was still running at its deadline."""

    argv: Sequence[str]
    status: int | None
    output: str
    errors: str = ""
    pid: int = 0

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def complaint(self) -> str:
        ending = "timed out" if self.status is None else f"exited {self.status}"
        printed = " ".join(f"{self.output} {self.errors}".split())[:400]
        return f"`{' '.join(self.argv)}` {ending}" + (f": {printed}" if printed else "")


def run(argv: Sequence[str], timeout: float, *, keep_open: Sequence[int] = (), kill_group: bool = False) -> Command:
    """Run a program with a deadline. One that is stuck in the driver cannot die, so it is not awaited.

    With `kill_group`, the deadline also ends the processes that the program has started.
    """
    with tempfile.TemporaryFile("w+", errors="replace") as output, tempfile.TemporaryFile(
        "w+", errors="replace"
    ) as errors:
        try:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=_environment(),
                pass_fds=keep_open,
                start_new_session=True,
            )
        except OSError as error:
            return Command(argv, 127, "", error.strerror or "")
        status = poll(child.poll, lambda ended: ended is not None, timeout, longest_pause=CHILD_PAUSE)
        if status is None:
            (os.killpg if kill_group else os.kill)(child.pid, signal.SIGKILL)
        output.seek(0)
        errors.seek(0)
        return Command(argv, status, output.read(), errors.read(), child.pid)


def _environment() -> dict[str, str]:
    """Remove the login's locale and Slurm options, which would change the output that we parse."""
    return {**{name: value for name, value in os.environ.items() if not name.startswith(_SLURM_OPTIONS)}, "LC_ALL": "C"}


def poll(query: Callable[[], T], is_done: Callable[[T], object], timeout: float, *, longest_pause: float = 5) -> T:
    """Call `query` with back-off until `is_done` accepts its result or the time is up. Return the last result."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while True:
        result = query()
        left = deadline - time.monotonic()
        if is_done(result) or left <= 0:
            return result
        time.sleep(min(pause, left, longest_pause))
        pause = min(pause * 2, longest_pause)


def release_streams() -> None:
    """For a forked child, since SSH and Ansible wait for everything that holds their streams."""
    devnull = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(devnull, stream)


def detach(work: Callable[[], object]) -> None:
    """Run `work` in a process that outlives this task, its playbook and its connection."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            release_streams()
            os.closerange(3, 1024)
            work()
    finally:
        os._exit(0)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
