"""all_reduce_perf from NVIDIA's nccl-tests, over the GPUs of one node."""

from __future__ import annotations

import re
import shutil
from typing import Sequence

from ...base import host
from ..gpu import Gpu
from .measured import Nccl, NcclStatus

# Large messages, whose speed is the links' and not their latency; and every result checked.
_OPTIONS = ("-b", "256M", "-e", "1G", "-f", "2", "-c", "1")
# The table's columns differ between releases, and NCCL's log lands in its rows. These last lines have never changed.
_WRONG = re.compile(r"^# Out of bounds values *: (\d+) ", re.MULTILINE)
_SPEED = re.compile(r"^# Avg bus bandwidth *: (\d+(?:\.\d+)?(?:e[+-]\d+)?)(?!\S)", re.MULTILINE)
_FAILURE = re.compile(r"Test (?:NCCL|CUDA) failure .*")
_NOT_STARTED = (126, 127)


def run(program: str, gpus: Sequence[Gpu], timeout: float) -> Nccl:
    if len(gpus) < 2:
        return Nccl(NcclStatus.NOT_RUN, "it needs two GPUs")
    if any(gpu.uses_mig for gpu in gpus):
        return Nccl(NcclStatus.NOT_RUN, "NCCL does not run under MIG")
    if not shutil.which(program):
        return Nccl(NcclStatus.NOT_RUN, f"{program} is not installed")
    return judge(host.run([program, *_OPTIONS, "-g", str(len(gpus))], timeout))


def judge(command: host.Command) -> Nccl:
    """Only a run that reached its last line, with no wrong value, has passed."""
    wrong, speed, failure = (pattern.search(command.output) for pattern in (_WRONG, _SPEED, _FAILURE))
    if command.status in _NOT_STARTED:
        return Nccl(NcclStatus.UNUSABLE, command.complaint)
    if wrong and int(wrong[1]):
        return Nccl(NcclStatus.FAILED, f"{wrong[1]} of its runs gave wrong values")
    if not command.ok:
        ending = "it timed out" if command.status is None else f"it exited {command.status}"
        last_words = " ".join((command.errors or command.output).split())[-200:]
        return Nccl(NcclStatus.FAILED, f"{ending}: {failure[0][:300] if failure else last_words}".rstrip(": "))
    if not (wrong and speed and float(speed[1])):
        return Nccl(NcclStatus.UNUSABLE, f"{command.argv[0]} ended without a result")
    return Nccl(NcclStatus.PASSED, f"no wrong value, at a bus bandwidth of {float(speed[1]):.0f} GB/s", float(speed[1]))
