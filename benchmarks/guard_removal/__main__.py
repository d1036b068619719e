"""Takes one check at a time out of a copy of the last commit, and sees whether a test, or the simulation, notices."""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from .removal import ROOT, Removal, load

# Gives what failed, or nothing.
Trial = Callable[[Path, Removal], str]


def failure_of(tree: Path, pattern: str, *arguments: str) -> str:
    # So that the commands that a test starts are the copy's too.
    environment = {**os.environ, "PYTHONPATH": f"{tree}:{tree}/playbooks/collections"}
    done = subprocess.run([sys.executable, "-m", *arguments], cwd=tree, env=environment, capture_output=True, text=True)
    failed = re.search(pattern, done.stdout, re.MULTILINE)
    if done.returncode and not failed:
        sys.exit(f"`{' '.join(arguments)}` could not run:\n{done.stdout}{done.stderr}")
    return failed[1][:200] if failed else ""


def by_its_test(tree: Path, removal: Removal) -> str:
    options = "--quiet", "--exitfirst", "--numprocesses=0"
    return failure_of(tree, r"^FAILED (\S+)", "pytest", *options, *removal.test.split())


def by_the_simulation(incidents: int, tree: Path, removal: Removal) -> str:
    options = f"--incidents={incidents}", "--fail-fast"
    return failure_of(tree, r"^(VIOLATION: .*|CRASH)", "benchmarks.simulation", *options)


def is_noticed(removal: Removal, tree: Path, trial: Trial) -> bool:
    file = tree / removal.file
    source = file.read_text()
    file.write_text(removal.applied_to(source))
    failure = trial(tree, removal)
    file.write_text(source)
    print(f"{removal}\n    {failure or 'NOT NOTICED'}", flush=True)
    return bool(failure)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard_removal", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the removals that have one of these")
    parser.add_argument("--simulation", type=int, metavar="N", help="simulate N incidents in place of each test")
    parser.add_argument("--sample", type=int, metavar="N", help="only N removals, which the last commit's id draws")
    options = parser.parse_args()
    removals = [it for it in load() if any(word in str(it) for word in options.words or [""])]
    if options.simulation and not options.words:
        removals = [it for it in removals if 0 < it.simulated_within <= options.simulation]
    if options.sample:
        commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT)
        removals = random.Random(commit).sample(removals, min(options.sample, len(removals)))
    trial: Trial = partial(by_the_simulation, options.simulation) if options.simulation else by_its_test
    if not removals:
        parser.error("no removal matches")
    # Without the -k options, which would apply to every file of the control run.
    control = replace(removals[0], test=" ".join(sorted({it.test.split()[0] for it in removals})))
    with tempfile.TemporaryDirectory() as tree:
        subprocess.run(["git", "clone", "--quiet", ROOT, tree], check=True)
        if failure := trial(Path(tree), control):
            sys.exit(f"With every guard in place: {failure}")
        noticed = [is_noticed(removal, Path(tree), trial) for removal in removals]
    print(f"{sum(noticed)} of {len(noticed)} removals were noticed.")
    return 0 if all(noticed) else 1


if __name__ == "__main__":
    sys.exit(main())
