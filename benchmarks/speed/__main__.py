"""python -m benchmarks.speed [PART ...]"""

import argparse
import functools
import os
import tempfile
from pathlib import Path

from . import burst, commands, duel, fast_module, memory, profile, rulebook, scale


def main(scratch: Path) -> None:
    peer = functools.cache(lambda: rulebook.install(scratch / "peer"))
    parts = {
        "lab": lambda folder: duel.measure(folder, peer(), rounds),
        "ssh": lambda folder: duel.measure(folder, peer(), rounds, over_ssh=True),
        "ssh-defaults": lambda folder: duel.measure(folder, peer(), rounds, over_ssh=True, tuned=False),
        "fast-module": lambda folder: fast_module.measure(folder, rounds),
        "profile": lambda folder: profile.measure(folder, rounds),
        "nodes": lambda folder: scale.many_nodes(folder, rounds),
        "incidents": lambda folder: scale.many_incidents(folder, rounds),
        "burst": burst.measure,
        "memory": memory.measure,
        "commands": lambda folder: commands.measure(folder, rounds),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(parts)}; all by default")
    parser.add_argument("--rounds", type=int, default=7, help="how many times each case is timed")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {', '.join(unknown)}")
    rounds = options.rounds
    # Neither side gets this machine's Ansible settings, and both may keep their bytecode.
    (scratch / "ansible.cfg").touch()
    os.environ |= {"ANSIBLE_CONFIG": str(scratch / "ansible.cfg"), "XDG_CACHE_HOME": str(scratch / "cache")}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in options.parts or parts:
        print(name, flush=True)
        parts[name](scratch / name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(Path(scratch_folder))
