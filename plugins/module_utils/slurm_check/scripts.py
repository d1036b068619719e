"""The shell scripts between slurmd and the check."""

from __future__ import annotations

from shlex import quote
from typing import Mapping

from .program import UNFIT

HEADER = "#!/bin/sh\n# Written by the role gpu.runbooks.slurm_check, which overwrites it.\n"


def launcher(python: str, archive: str, options: str, environment: Mapping[str, str]) -> str:
    """Slurm gives its scripts no PATH."""
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in sorted(environment.items()))
    return f'{HEADER}{exports}exec {quote(python)} -s {quote(archive)} {quote(options)} "$@"\n'


def entry(hook: str, check: str | None, sites_own: str | None) -> str:
    """The site's own script goes first, and its status stands. Of the check's, only its verdict can fail a hook."""
    lines = [f'{quote(sites_own)} "$@"' if sites_own else "true", "status=$?"]
    if check:
        lines.append(f"[ ! -x {quote(check)} ] || {quote(check)} {hook}")
        lines.append(f'[ $? -ne {UNFIT} ] || [ "$status" -ne 0 ] || status=1')
    return HEADER + "".join(f"{line}\n" for line in (*lines, 'exit "$status"'))


def runs_sites_own(entry_text: str) -> bool:
    return '"$@"\nstatus=' in entry_text
