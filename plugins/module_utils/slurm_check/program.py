"""What slurmd runs. The check goes on in a child, so that neither a job nor slurmd ever waits for a hung driver."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import select
import sys
import time
from pathlib import Path
from typing import IO, NoReturn

from ..base import host
from . import check
from .check import EPILOG, PERIODIC, PROLOG, Options, Result

# Python itself exits with 1 and 2, and a broken check must drain nothing.
UNFIT = 3
_LOCK_FILE = "/run/gpu-runbooks/slurm-check"
_USAGE = f"usage: check [{PROLOG}|{EPILOG}|{PERIODIC}]. With none of these it only reports, and drains nothing."


def main() -> int:
    options_file, *arguments = sys.argv[1:]
    options, node = Options.from_dict(json.loads(Path(options_file).read_bytes())), os.environ.get("SLURMD_NODENAME")
    if options.format > check.FORMAT:
        sys.exit(f"{options_file} was written by a newer release. Install the check again.")
    if not arguments:
        result = check.run("", "", options)
        print(result.message)
        return UNFIT * result.is_unfit
    if arguments not in ([PROLOG], [EPILOG], [PERIODIC]):
        sys.exit(_USAGE)
    if not node:
        sys.exit("SLURMD_NODENAME is not set. slurmd sets it; by hand, give no argument.")
    result = _check_with_deadline(arguments[0], node, options)
    print(f"gpu-runbooks: {result.message}")
    return UNFIT * fails(arguments[0], result)


def fails(hook: str, result: Result) -> bool:
    """Failing keeps a prolog's job off the node. It also has Slurm drain the node, unless it is drained already."""
    return result.is_unfit and (hook == PROLOG or (hook == EPILOG and not result.is_drained))


def _check_with_deadline(hook: str, node: str, options: Options) -> Result:
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.close(reading)
        _check_in_child(hook, node, options, writing)
    os.close(writing)
    if not select.select([reading], [], [], options.wait)[0]:
        return Result(f"no verdict within {options.wait:g} s; the check goes on, and drains the node if it must")
    return Result.from_dict(json.loads(os.read(reading, 65536)))


def _check_in_child(hook: str, node: str, options: Options, pipe: int) -> NoReturn:
    try:
        # slurmd waits for whatever holds the script's streams, and then kills its process group.
        os.setsid()
        devnull = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(devnull, stream)
        try:
            result = _check_with_lock(hook, node, options)
        except Exception as error:
            result = Result(f"not checked: {error!r}")
        with contextlib.suppress(BrokenPipeError):
            os.write(pipe, json.dumps(result.to_dict()).encode())
        if not result.is_healthy:
            host.run(["logger", "--tag", "gpu-runbooks", "--", f"{hook}: {result.message}"], options.wait)
    finally:
        os._exit(0)


def _check_with_lock(hook: str, node: str, options: Options) -> Result:
    """One check at a time. Jobs that start together share the verdict of the one that they waited for."""
    began, file = time.monotonic(), host.path(_LOCK_FILE)
    file.parent.mkdir(parents=True, exist_ok=True)
    # Whoever may read it could hold a lock on it, and so switch the check off.
    with os.fdopen(os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "a+") as lock:
        if not host.poll(lambda: _try_lock(lock), bool, options.wait, longest_pause=0.02):
            return Result("not checked: an earlier check is still waiting for the driver")
        lock.seek(0)
        with contextlib.suppress(ValueError):
            last = json.load(lock)
            if began < last["ended"] <= time.monotonic():
                return Result.from_dict(last)
        result = check.run(hook, node, options)
        lock.truncate(0)
        if result.is_healthy or result.is_unfit:
            json.dump({**result.to_dict(), "ended": time.monotonic()}, lock)
        return result


def _try_lock(file: IO[str]) -> bool:
    """Unlike flock's, this lock is not inherited, so a probe that is stuck in the driver does not keep it."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
