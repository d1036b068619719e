"""What several benchmarks share."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any


def timed_command(*arguments: str) -> tuple[dict[str, Any], str]:
    """The JSON document of a gpu-runbooks command, and its time and peak memory in words."""
    argv, started = [sys.executable, "-m", "gpu_runbooks", *arguments, "--json"], time.monotonic()
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as child:
        document = json.loads(child.stdout.read() if child.stdout else "")
        used = os.wait4(child.pid, 0)[2]
    wall, cpu = time.monotonic() - started, used.ru_utime + used.ru_stime
    return document, f"{wall:5.1f} s, {cpu:5.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB"


def print_table(title: str, rows: Sequence[dict[str, Any]]) -> None:
    print(f"{title}\n\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
    print(*(f"| {' | '.join(map(str, row.values()))} |" for row in rows), "", sep="\n")
