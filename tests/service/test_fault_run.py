"""The short version of the fault run. Five incidents meet each kind of disturbance once."""

import re
import subprocess
import sys

from benchmarks.faults.scenario import Kind
from tests.support.commands import ROOT


def test_no_node_is_lost():
    argv = [sys.executable, "-m", "benchmarks.faults", "--seed=1", "--incidents=5"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    landed, planned = map(int, re.search(r"(\d+) of (\d+) disturbances landed", done.stdout).groups())
    assert planned == len(Kind)
    assert landed >= planned - 3, done.stdout
