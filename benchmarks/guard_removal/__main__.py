"""Takes one check at a time out of a copy of the last commit, and sees whether a test, or the simulation, notices."""

import argparse
import contextlib
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .removal import ROOT, Removal, load

_SIMULATED_INCIDENTS = 1000


def failure_of(tree: Path, pattern: str, *arguments: str) -> str:
    """The first group of the pattern in the output of a Python module, or nothing if the module passes."""
    # So that the commands that a test starts are the copy's too.
    environment = {**os.environ, "PYTHONPATH": f"{tree}:{tree}/playbooks/collections"}
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=tree, env=environment, capture_output=True, text=True)
    failed = re.search(pattern, done.stdout, re.MULTILINE)
    if done.returncode and not failed:
        sys.exit(f"`{' '.join(arguments)}` could not run:\n{done.stdout}{done.stderr}")
    return failed[1] if failed else ""


def failed_test(tree: Path, *tests: str) -> str:
    return failure_of(tree, r"^FAILED (\S+)", "pytest", "--quiet", "--exitfirst", "--numprocesses=0", *tests)


def violation(tree: Path, *options: str) -> str:
    """The first violation, with the command that replays its world."""
    arguments = f"--incidents={_SIMULATED_INCIDENTS}", "--fail-fast", "--platforms=hgx-h100", *options
    return failure_of(tree, r"^(VIOLATION: .*\n.* --world \d+)", "benchmarks.simulation", *arguments)


def require_none(failure: str) -> None:
    if failure:
        sys.exit(f"With every guard in place: {failure}")


@contextlib.contextmanager
def applied(removal: Removal, tree: Path) -> Iterator[None]:
    file = tree / removal.file
    source = file.read_text()
    file.write_text(removal.applied_to(source))
    yield
    file.write_text(source)


def by_their_tests(removals: list[Removal], tree: Path) -> Iterator[str]:
    # Without the -k options, which would apply to every file of the control run.
    require_none(failed_test(tree, *sorted({it.test.split()[0] for it in removals})))
    for removal in removals:
        with applied(removal, tree):
            failure = failed_test(tree, *removal.test.split())
        yield failure


def by_the_simulation(removals: list[Removal], tree: Path) -> Iterator[str]:
    for removal in removals:
        with applied(removal, tree):
            failure = violation(tree, *removal.simulation.split())
        if failure:
            require_none(violation(tree, *removal.simulation.split(), "--world", failure.split()[-1]))
        yield failure


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard_removal", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the removals that have one of these")
    parser.add_argument("--simulation", action="store_true", help="run the simulation in place of each test")
    parser.add_argument("--sample", type=int, metavar="N", help="only N removals, which the last commit's id draws")
    options = parser.parse_args()
    removals = [it for it in load() if any(word in str(it) for word in options.words or [""])]
    if options.simulation and not options.words:
        removals = [it for it in removals if it.simulation]
    if options.sample:
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT)
        removals = random.Random(commit).sample(removals, min(options.sample, len(removals)))
    if not removals:
        parser.error("no removal matches")
    trial, noticed = by_the_simulation if options.simulation else by_their_tests, 0
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["git", "clone", "--quiet", ROOT, tree], check=True)
        for removal, failure in zip(removals, trial(removals, Path(tree)), strict=True):
            print(f"{removal}\n    {failure or 'NOT NOTICED'}", flush=True)
            noticed += bool(failure)
    print(f"{noticed} of {len(removals)} removals were noticed.")
    return int(noticed < len(removals))


if __name__ == "__main__":
    sys.exit(main())
