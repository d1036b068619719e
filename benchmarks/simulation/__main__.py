"""python -m benchmarks.simulation --seed 1 --incidents 10000"""

import argparse
import gc
import hashlib
import math
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from gpu_runbooks.lab.platforms import Platform

from ..faults import scenario
from .disturbances import KINDS, RARE_KINDS, Selection
from .world import NODES, Result, simulate

_COMMAND = "python -m benchmarks.simulation"


def simulate_or_explain(options: argparse.Namespace, number: int) -> Result | str:
    nodes = min(NODES, options.incidents - (number - 1) * NODES)
    try:
        selection = Selection(options.disturbances or KINDS, options.bursts)
        return simulate(
            options.seed, number, nodes, options.node, options.faults, selection, options.platforms or list(Platform)
        )
    except Exception:
        return traceback.format_exc(limit=-8)


def main() -> int:
    parser = argparse.ArgumentParser(prog=_COMMAND, description=sys.modules[__package__].__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--incidents", type=int, default=300, help=f"how many nodes break, in worlds of {NODES}")
    parser.add_argument("--world", type=int, help="play only this world of the run")
    parser.add_argument("--node", help="with --world, print this node's history")
    parser.add_argument("--fail-fast", action="store_true", help="stop after the first world that has a violation")
    parser.add_argument(
        "--faults", nargs="+", default=[], metavar="FAULT", help="only the mixes that have all of these"
    )
    parser.add_argument(
        "--disturbances",
        nargs="+",
        choices=(*KINDS, *RARE_KINDS),
        metavar="KIND",
        help=f"only these: {', '.join(KINDS)}; or {', '.join(RARE_KINDS)}, which the default leaves out",
    )
    parser.add_argument("--platforms", nargs="+", type=Platform, choices=list(Platform), help="only these machines")
    parser.add_argument("--bursts", action="store_true", help="follow half of the disturbances at once with another")
    options = parser.parse_args()
    if not scenario.mixes_with(options.faults):
        parser.error(f"no mix of faults has {' and '.join(options.faults)}; see benchmarks/faults/scenario.py")
    numbers = range(1, math.ceil(options.incidents / NODES) + 1)
    if options.world is not None and options.world not in numbers:
        parser.error(f"{options.incidents} incidents make {len(numbers)} worlds, so there is no world {options.world}")
    if not numbers:
        parser.error("--incidents must be at least 1")
    chosen, began = [options.world] if options.world else numbers, time.monotonic()
    total, digest, failures = Result(), hashlib.sha256(), 0
    # The collector would walk all that has been imported again and again.
    gc.freeze()
    gc.set_threshold(20_000)
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(simulate_or_explain, options), chosen)
        for number, result in zip(chosen, results, strict=True):
            replay = f"{_command_of(options)} --world {number}"
            if isinstance(result, str):
                failures += 1
                print(f"{result}CRASH. To replay it: {replay}", flush=True)
                continue
            for line in (line for story in result.stories.values() for line in story):
                print(line)
            for violation in result.violations:
                print(f"VIOLATION: {violation}\n  To replay it: {replay} --node {violation.node}", flush=True)
            failures += len(result.violations)
            for name in ("landed", "endings", "investigations", "actions", "recoveries"):
                getattr(total, name).update(getattr(result, name))
            digest.update(result.digest.encode())
            if failures and options.fail_fast:
                pool.shutdown(cancel_futures=True)
                break
    print(f"Disturbances: {_counted(total.landed)}")
    print(f"Incidents: {_counted(total.endings)}")
    print(f"Jobs: {_counted(total.investigations)}")
    print(f"Actions: {_counted(total.actions)}")
    print(f"After the last disturbance, curable nodes needed: {_counted(total.recoveries)}")
    print(f"History: {digest.hexdigest()[:16]}")
    print(f"{failures} violations, in {time.monotonic() - began:.0f} s.")
    return int(failures > 0)


def _command_of(options: argparse.Namespace) -> str:
    narrowed = (
        f"--{name} {' '.join(only)}"
        for name in ("faults", "disturbances", "platforms")
        if (only := getattr(options, name))
    )
    bursts = ["--bursts"] * options.bursts
    return " ".join([f"{_COMMAND} --seed {options.seed} --incidents {options.incidents}", *narrowed, *bursts])


def _counted(counts: Counter[str]) -> str:
    return f"{counts.total()}: " + ", ".join(f"{name} {count}" for name, count in counts.most_common())


if __name__ == "__main__":
    sys.exit(main())
