"""The lines by which a stand-in's script gives an answer that was drawn ahead, and so starts no Python."""

from __future__ import annotations

from pathlib import Path
from shlex import quote

from .standins import journal, slurm

_OWN_NODE = '"${GPU_RUNBOOKS_ROOT%/root}"'


def shortcut(lab: Path, program: str) -> list[str]:
    nodes = quote(str(lab / "nodes"))
    # By a shell's pattern for the arguments.
    files = {
        "dcgmi": {
            "'discovery -l'": f"{_OWN_NODE}/answers/discovery",
            "'health -g 2 -c -j'": f"{_OWN_NODE}/answers/health",
        },
        "journalctl": {"*": f"{_OWN_NODE}/answers/journal"},
        "modinfo": {"*": f"{_OWN_NODE}/answers/version"},
        "nvidia-smi": {"'-q -x'": f"{_OWN_NODE}/answers/report"},
        "sacctmgr": {"'--noheader --parsable2 show event '*": f'{nodes}/"${{6#*=}}"/answers/events'},
        "scontrol": {"'--all show node '*": f'{nodes}/"$4"/answers/node'},
        "squeue": {"'--all --noheader --states=all --nodelist='*": f'{nodes}/"${{4#*=}}"/answers/jobs'},
    }.get(program, {})
    # While any of these exists, the program must take the long way. A journal needs each reading of the fence.
    switches = [slurm.outage_file(lab), *[lab / journal.JOURNAL, lab / journal.OBSERVER] * (program == "scontrol")]
    is_watched = " || ".join(f"[ -e {quote(str(file))} ]" for file in switches)
    cases = [f"{it}) {quote(str(lab / 'bin/cat'))} {file} 2>/dev/null && exit ;;" for it, file in files.items()]
    lines = [f'{is_watched} || case "$*" in', *cases, "esac"] if cases else []
    return [*_of_the_cluster(lab), *lines] if program == "scontrol" else lines


def _of_the_cluster(lab: Path) -> list[str]:
    """No journal has these, since they are about no one node."""
    cat, nodes = quote(str(lab / "bin/cat")), quote(str(lab / "nodes"))
    return [
        f'[ -e {quote(str(slurm.outage_file(lab)))} ] || case "$*" in',
        f"'show config') printf %s {quote(slurm.config(lab))} && exit ;;",
        f"'--all --oneliner show reservations') {cat} {nodes}/*/reservations 2>/dev/null && exit ;;",
        "esac",
    ]
