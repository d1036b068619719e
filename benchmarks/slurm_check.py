"""Time and CPU time of the quick check as Slurm's prolog, on a lab node with eight GPUs."""

import contextlib
import ctypes
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from gpu_runbooks.lab.fleet import Lab

RUNS = 20
PR_SET_CHILD_SUBREAPER = 36
PLAYBOOK = Path(__file__).parents[1] / "playbooks/deploy_slurm_check.yml"


def install(lab: Lab, folder: Path) -> None:
    """The folder gets the same path on the node, so that its scripts can be run from here."""
    (folder / "slurm.conf").touch()
    link = lab.node("gpu01") / "root" / folder.relative_to("/")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(folder)
    variables = f"slurm_check_dir={folder} slurm_check_conf={folder}/slurm.conf"
    argv = [Path(sys.executable).with_name("ansible-playbook"), "-i", lab.inventory, PLAYBOOK, "-e", variables]
    subprocess.run(argv, check=True, stdin=subprocess.DEVNULL, capture_output=True)


def once(script: Path, says: str) -> tuple[float, float]:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    done = subprocess.run([script], env={"SLURMD_NODENAME": "gpu01"}, capture_output=True, text=True)
    elapsed = time.monotonic() - started
    if says not in done.stdout:
        sys.exit(f"expected {says!r}: {done.stdout}{done.stderr}")
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(title: str, script: Path, says: str) -> None:
    elapsed, cpu = zip(*(once(script, says) for _ in range(RUNS)), strict=True)
    print(f"{title}: median {median(elapsed):.2f} s, slowest {max(elapsed):.2f} s; median CPU {median(cpu):.2f} s")


if __name__ == "__main__":
    # The check's worker outlives the script. As its reaper, this process is told its CPU time too.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    with tempfile.TemporaryDirectory() as scratch:
        lab, folder = Lab.create(Path(scratch, "lab"), nodes=1), Path(scratch, "slurm")
        folder.mkdir()
        install(lab, folder)
        measure("healthy", folder / "prolog", "healthy: no fault")
        lab.inject("gpu01", "xid119")
        measure("faulty", folder / "prolog", "faulty: Xid 119")
        print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
