"""Times the interactive commands against an Ansible ping."""

import json
from pathlib import Path
from statistics import median

from gpu_runbooks.lab.standins import disk, system
from tests.support.commands import SCRIPTS

from . import bench


def measure(folder: Path, rounds: int) -> None:
    lab, payload, log = bench.new_lab(folder, 4), folder / "alert.json", folder / "dmesg.txt"
    lab.inject("gpu01", "xid119")
    payload.write_text(json.dumps(bench.alert(lab, "gpu01")))
    log.write_text(system.dmesg(disk.load(lab.node("gpu01")), []))
    # With the exit status that each must give.
    commands = {("--help",): 0, ("plan", payload): 0, ("diagnose", "--kernel-log", log): 1}
    start = (SCRIPTS / "gpu-runbooks", "--config", lab.config)
    taken = [
        [bench.ping(lab), *(bench.seconds(*start, *command, status=status) for command, status in commands.items())]
        for _ in range(rounds + 1)
    ]
    ping, *usual = map(median, zip(*taken[1:], strict=True))
    print(f"  ping: {ping:.2f} s. The first plan, which lists the inventory: {taken[0][2]:.2f} s")
    for (name, *_), seconds in zip(commands, usual, strict=True):
        bench.judged(f"{name} ({seconds:.2f} s), to ping", seconds / ping, 0.5)
