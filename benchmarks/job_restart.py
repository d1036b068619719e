"""Times a real PyTorch job under a real Slurm, from a GPU's fault to its next step on other nodes.

Run it under .ci/isolated, as root.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support import job_run
from tests.support.commands import ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has PyTorch")
    command = f"{parser.parse_args().python} {ROOT}/tests/support/train.py run --steps 100000 --pause 0.2"
    with tempfile.TemporaryDirectory() as folder, job_run.cluster(Path(folder)) as running:
        story = job_run.lose_a_gpu(*running, command)
    print(story.investigation["summary"], next(it for it in story.output.splitlines() if "resumed" in it), sep="\n")
    print(f"It runs on {story.nodes_after}. Done to the nodes: {story.actions}")
    delay = story.started - story.requeued
    print(f"Requeued after {story.requeued:.1f} s; Slurm's delay {delay:.1f} s; next step after {story.resumed:.1f} s")
    print(f"Without Slurm's delay: {story.resumed - delay:.1f} s")
    sys.exit(story.investigation["nodes"] != ["gpu02"] or "2" in story.nodes_after)


if __name__ == "__main__":
    main()
