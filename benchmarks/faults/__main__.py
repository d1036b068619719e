"""python -m benchmarks.faults --seed 1 --incidents 200"""

import argparse
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import disks, observer, scenario, summary
from .judge import history, verdict
from .on_call import see_through
from .site import BUDGETS, Site

# One more than the budget of nodes out of service, so that there is always a node that must be refused.
AT_ONCE = BUDGETS.out_of_service + 1


def run(cases: list[scenario.Case], folder: Path) -> bool:
    with Site.running(folder / "lab", cases) as site, observer.watching(site, cases) as landed:
        with ThreadPoolExecutor(AT_ONCE) as pool:
            settled = list(pool.map(lambda case: see_through(site, case), cases))
        incidents = site.incidents()
    (folder / "incidents.json").write_text(json.dumps(incidents, indent=1))
    record = history.read(site.journal, incidents)
    violations = verdict.violations(record, BUDGETS)
    unsettled = [case.node for case, has_settled in zip(cases, settled, strict=True) if not has_settled]
    print(summary.of(cases, landed, record, violations, unsettled))
    return not (violations or unsettled)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=sys.modules[__package__].__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--incidents", type=int, default=200, help="how many nodes break, once each")
    parser.add_argument("--only", nargs="+", metavar="NODE", help="play only these nodes' part of the run")
    parser.add_argument("--keep", action="store_true", help="keep the lab even if nothing went wrong")
    options = parser.parse_args()
    cases = [it for it in scenario.draw(options.seed, options.incidents) if it.node in (options.only or [it.node])]
    if not cases:
        parser.error("that leaves no incident to play")
    if not disks.are_private():
        disks.start_again_in_private()
    folder = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"The lab is in {folder}.", file=sys.stderr)
    has_passed = run(cases, folder)
    if has_passed and not options.keep:
        shutil.rmtree(folder)
    else:
        print(f"The lab is kept in {folder}.")
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
