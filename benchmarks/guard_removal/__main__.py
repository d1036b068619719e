"""python -m benchmarks.guard_removal [WORD]    # only the removals that have the word"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from .removal import ROOT, Removal, load


def run_tests(tree: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    argv = [sys.executable, "-m", "pytest", "--quiet", "--exitfirst", "--numprocesses=0", *arguments]
    # So that the commands that a test starts are the copy's too.
    environment = {**os.environ, "PYTHONPATH": f"{tree}:{tree}/playbooks/collections"}
    return subprocess.run(argv, cwd=tree, env=environment, capture_output=True, text=True)


def is_noticed(removal: Removal, tree: Path) -> bool:
    file = tree / removal.file
    source = file.read_text()
    file.write_text(removal.applied_to(source))
    done = run_tests(tree, *removal.test.split())
    file.write_text(source)
    failed = re.search(r"^FAILED (\S+)", done.stdout, re.MULTILINE)
    print(f"{removal}\n    {failed[1] if failed else f'NOT NOTICED (exit {done.returncode})'}", flush=True)
    return done.returncode == pytest.ExitCode.TESTS_FAILED and bool(failed)


def main() -> int:
    removals = [it for it in load() if "".join(sys.argv[1:2]) in str(it)]
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["git", "clone", "--quiet", ROOT, tree], check=True)
        for test in sorted({removal.test for removal in removals}):
            if (control := run_tests(Path(tree), *test.split())).returncode:
                sys.exit(f"{test} fails with every guard in place:\n{control.stdout}")
        noticed = [is_noticed(removal, Path(tree)) for removal in removals]
    print(f"{sum(noticed)} of {len(noticed)} removals failed a test.")
    return 0 if noticed and all(noticed) else 1


if __name__ == "__main__":
    sys.exit(main())
