"""Times the investigation of a job on a growing number of lab nodes, against the diagnosis of one node."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_runbooks.lab.fleet import Lab


def timed(lab: Lab, *arguments: str) -> tuple[float, str]:
    started = time.monotonic()
    argv = [str(Path(sys.executable).with_name("gpu-runbooks")), "--config", str(lab.config), *arguments, "--json"]
    output = subprocess.run(argv, capture_output=True, text=True, check=False).stdout
    return time.monotonic() - started, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[4, 16, 64], help="numbers of nodes")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            lab = Lab.create(Path(folder), size)
            for fault in ("xid79", "kills_job"):
                lab.inject(lab.names[-1], fault, 3)
            look = statistics.median(timed(lab, "diagnose", lab.names[0])[0] for _ in range(3))
            seconds, output = timed(lab, "diagnose-job", "20001")
            if json.loads(output)["nodes"] != lab.names[-1:]:
                sys.exit(f"the culprit was not found: {output}")
            print(f"{size} nodes: {seconds:.1f} s, or {seconds / look:.1f} times one node's {look:.1f} s", flush=True)


if __name__ == "__main__":
    main()
