"""Installs the quick check or the report of failed jobs: their scripts, and the lines of slurm.conf that run them."""

from __future__ import annotations

import fnmatch
import importlib.util
import inspect
import io
import json
import marshal
import os
import posixpath
import re
import shutil
import sys
import tempfile
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from shlex import quote
from typing import Dict, List, Mapping

from ..base import host
from ..base.records import Record
from ..components.nvidia.nvml import pynvml
from ..components.registry import policy_of
from ..lifecycle.ledger import state_file
from ..model.outcome import Reason, Stop
from . import program
from .program import EPILOG, PERIODIC, PROLOG, UNFIT, Options
from .slurm_conf import SlurmConf

JOB_FAILED = "job_failed"
KEYS = {PROLOG: "Prolog", EPILOG: "Epilog", PERIODIC: "HealthCheckProgram", JOB_FAILED: "EpilogSlurmctld"}
_INTERVAL = "HealthCheckInterval"
# slurmd runs a pattern's scripts in reverse order and stops at a failure, so this one comes after the site's.
_DROP_IN = "00-gpu-runbooks"
_WILDCARD = re.compile(r"[*?\[]")
_PLAIN_PATH = re.compile(r"(/[\w.+-]+)+", re.ASCII)
# The check is to see the node as the runbooks' modules do.
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "GPU_RUNBOOKS_ROOT")
_PACKAGE = "gpu_runbooks_check"
_MAIN = f"import sys\n\nfrom {_PACKAGE}.slurm_check.program import main\n\nsys.exit(main())\n"
# The flags of bytecode that is not compared with its source, and the room for that source's hash.
_UNCHECKED = (1).to_bytes(4, "little") + bytes(8)
HEADER = "#!/bin/sh\n# Written by the role gpu.runbooks.slurm_check, which overwrites it.\n"
# A job that ends on SIGTERM or SIGKILL was cancelled, preempted or requeued, or has reached its time limit.
_REPORT_JOB = r"""case $SLURM_JOB_NODELIST in *[,[]*) ;; *) exit 0 ;; esac
case $SLURM_JOB_EXIT_CODE2/${SLURM_JOB_DERIVED_EC:-0} in 0:0/0 | 0:9/* | 0:15/*) exit 0 ;; esac
job=${SLURM_ARRAY_TASK_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
user=$(printf %s "$SLURM_JOB_USER" | tr -cd 'A-Za-z0-9._@-')
body=$(printf '{"job": "%s", "user": "%s"}' "${job:-$SLURM_JOB_ID}" "$user")
error=$(printf 'Authorization: Bearer %s\n' "$(cat "$token_file")" |
  curl --disable --silent --show-error --fail --max-time 3 --output /dev/null --header @- \
    --header 'Content-Type: application/json' --data "$body" "$url" 2>&1) ||
  logger -t gpu-runbooks "job $SLURM_JOB_ID was not reported: $error"
exit 0
"""


@dataclass
class Request(Record):
    """The role's argument specification describes each field. With no hooks, the check is removed."""

    hooks: List[str]
    folder: str
    conf: str
    edit_conf: bool = False
    interval: int = 300
    environment: Dict[str, str] = field(default_factory=dict)
    options: Options = field(default_factory=Options)
    # A controller has only the hook job_failed, and a node only the others. They may share one slurm.conf.
    on_controller: bool = False
    service_url: str = ""
    token_file: str = ""

    def __post_init__(self) -> None:
        policy_of(self.options.settings)
        problems = {
            "slurm_check_dir must be an absolute path of letters, digits and _.+-": _PLAIN_PATH.fullmatch(self.folder),
            "slurm_check_conf must be an absolute path": self.conf.startswith("/"),
            "slurm_check_interval must be 1 to 65533": 0 < self.interval < 65534,
            "slurm_check_wait must be above 0 and below Slurm's limit of 60": 0 < self.options.wait < 60,
            "slurm_check_boot_grace must not be negative": self.options.boot_grace >= 0,
            "slurm_check_environment has a name that is not a variable's": all(
                name.isascii() and name.isidentifier() for name in self.environment
            ),
            "slurm_check_service_url must start with http:// or https://": JOB_FAILED not in self.hooks
            or re.fullmatch(r"https?://\S+", self.service_url),
        }
        for problem in (problem for problem, is_fine in problems.items() if not is_fine):
            raise Stop(Reason.BAD_SETTING, f"{problem}.")


class Installation:
    """The constructor reads the node and plans every change, so a refusal comes before anything is written."""

    def __init__(self, request: Request) -> None:
        self._request, self.conf = request, SlurmConf(request.conf)
        self._launcher, self._archive, self._options = (
            f"{request.folder}/{name}" for name in ("check", "check.pyz", "options.json")
        )
        # In the order of writing, so that nothing is called before it is there. None is for a file to delete.
        self.files: dict[str, bytes | None] = {}
        if request.on_controller:
            self._plan_hook(JOB_FAILED, self._plan_job_report())
        else:
            self._plan_program()
            for hook in (PROLOG, EPILOG, PERIODIC):
                self._plan_hook(hook, self._launcher if hook in request.hooks else None)
            self._plan_interval()

    @property
    def edits_conf(self) -> bool:
        return self._request.edit_conf and bool(self.conf.edits)

    def apply(self) -> None:
        try:
            for name, content in self.files.items():
                if content is None:
                    host.path(name).unlink()
                else:
                    _replace(host.path(name), content, 0o755 if content.startswith(b"#!") else 0o644)
            for name in sorted(self.conf.changed_files) if self.edits_conf else ():
                _edit(host.path(name).resolve(), self.conf.content(name))
        except OSError as error:
            raise Stop(Reason.STEP_FAILED, f"The check cannot be installed ({error}). Check sudo.") from error

    def _plan_program(self) -> None:
        if not self._request.hooks:
            for name in (self._launcher, self._archive, self._options):
                self._plan(name, None)
            return
        environment, sources = self._environment("on the node to drain it", "scontrol", "squeue"), bundle_sources()
        if not is_bundle_current(host.path(self._archive), sources):
            self.files[self._archive] = pack_bundle(sources)
        self._plan(self._options, json.dumps(self._request.options.to_dict(), indent=1, sort_keys=True) + "\n")
        self._plan(self._launcher, launcher_script(sys.executable, self._archive, self._options, environment))

    def _plan_job_report(self) -> str | None:
        request, script = self._request, f"{self._request.folder}/report-job"
        if JOB_FAILED not in request.hooks:
            self._plan(script, None)
            return None
        line, token = self.conf.last("SlurmUser"), host.path(request.token_file)
        user = line.value if line else "root"
        if not (token.is_file() and token.owner() == user):
            advice = "Put the service's sender token there, with mode 0600, or set slurm_check_token_file."
            raise Stop(Reason.BAD_SETTING, f"{request.token_file} is not a file of Slurm's user, {user}. {advice}")
        values = f"url={quote(request.service_url.rstrip('/'))}/api/v1/diagnoses token_file={quote(str(token))}\n"
        self._plan(script, HEADER + _exports(self._environment("to report a job", "curl")) + values + _REPORT_JOB)
        return script

    def _environment(self, purpose: str, *commands: str) -> dict[str, str]:
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment.update({"SLURM_CONF": self._request.conf, **self._request.environment})
        for command in (it for it in commands if not shutil.which(it, path=environment.get("PATH"))):
            advice = "Give a PATH that has it in slurm_check_environment."
            raise Stop(Reason.BAD_SETTING, f"The check needs {command} {purpose}. {advice}")
        return environment

    def _plan_hook(self, hook: str, check: str | None) -> None:
        key, entry = KEYS[hook], f"{self._request.folder}/{hook}"
        lines = self.conf.lines(key)
        ours = next((line for line in lines if line.is_ours or line.value == entry), None)
        if check and ours and ours is not lines[-1]:
            where = f"{lines[-1].file}, line {lines[-1].number + 1}"
            raise Stop(Reason.BAD_SETTING, f"{where} sets {key} again, after the check's line. Move it before that.")
        theirs = self.conf.replaced(key) if ours else self.conf.last(key)
        site_script = self.conf.absolute(theirs.value) if theirs and theirs.value else None
        if site_script and hook != PERIODIC and _WILDCARD.search(site_script):
            self._plan_drop_in(hook, site_script, check)
            return
        if ours and not theirs and runs_site_script(host.read(host.path(entry)) or ""):
            advice = f"Put its line back as `# replaced by gpu-runbooks: {key}=PATH`, or delete {entry} to drop it."
            raise Stop(Reason.BAD_SETTING, f"slurm.conf no longer names the site's script that {entry} runs. {advice}")
        # slurmd goes on calling it until it has read slurm.conf again, and would drain the node if it were gone.
        if check or host.path(entry).exists():
            self._plan(entry, entry_script(hook, check, site_script))
        if check and not (ours and ours.value == entry):
            self.conf.set(key, entry)
        elif ours and not check:
            self.conf.restore(key, ours)

    def _plan_drop_in(self, hook: str, pattern: str, check: str | None) -> None:
        folder, names = posixpath.split(pattern)
        name = names.replace("*", _DROP_IN, 1).replace("*", "")
        if _WILDCARD.search(f"{folder}/{name}") or not fnmatch.fnmatchcase(name, names):
            if check:
                advice = "Use a pattern with * in the file's name only, such as /etc/slurm/prolog.d/*"
                raise Stop(Reason.BAD_SETTING, f"No script can be added to {KEYS[hook]}={pattern}. {advice}")
            return
        target = f"{folder}/{name}"
        # A pattern that matches nothing is an error to slurmd.
        is_last = [file.name for file in host.path(folder).glob(names)] == [name]
        if check or is_last:
            self._plan(target, entry_script(hook, check, None))
        else:
            self._plan(target, None)

    def _plan_interval(self) -> None:
        line, wanted = self.conf.last(_INTERVAL), str(self._request.interval)
        if PERIODIC not in self._request.hooks:
            if line and line.is_ours:
                self.conf.restore(_INTERVAL, line)
        elif line and line.is_ours:
            if line.value != wanted:
                self.conf.set(_INTERVAL, wanted)
        elif not (line and line.value.strip("0")):
            if self.conf.replaced(KEYS[PERIODIC]):
                advice = f"Set {_INTERVAL} to run both, or take that program out."
                raise Stop(Reason.BAD_SETTING, f"slurm.conf has a {KEYS[PERIODIC]} that is switched off. {advice}")
            self.conf.set(_INTERVAL, wanted)

    def _plan(self, name: str, text: str | None) -> None:
        file, content = host.path(name), None if text is None else text.encode()
        present = file.read_bytes() if file.is_file() else None
        if present is not None and name not in (self._archive, self._options):
            if not present.startswith(HEADER.encode()):
                if content is None:
                    return
                raise Stop(Reason.BAD_SETTING, f"{name} is not a file of this role's, and is left as it is. Move it.")
            present = present if os.access(file, os.X_OK) else b""
        if present != content:
            self.files[name] = content


def bundle_sources() -> dict[str, str]:
    """The check's source files, by their names in the archive. Ansible ships only what this module imports."""
    root = program.__name__.rsplit(".", 2)[0]
    found = {"__main__.py": _MAIN, "pynvml.py": inspect.getsource(pynvml)}
    for name, module in sorted(sys.modules.items()):
        if name.startswith(f"{root}.") and not hasattr(module, "__path__"):
            path = PurePosixPath(_PACKAGE, *name[len(root) + 1 :].split(".")).with_suffix(".py")
            found[str(path)] = inspect.getsource(module)
            found.update({f"{folder}/__init__.py": "" for folder in list(path.parents)[:-1]})
    return found


def is_bundle_current(archive: Path, wanted: dict[str, str]) -> bool:
    """By its sources, since the same source need not give the same bytecode."""
    try:
        with zipfile.ZipFile(archive) as packed:
            has = {name: packed.read(name).decode() for name in packed.namelist() if name.endswith(".py")}
            return has == wanted and packed.read("__main__.pyc").startswith(importlib.util.MAGIC_NUMBER)
    except (FileNotFoundError, KeyError, zipfile.BadZipFile):
        return False


def pack_bundle(wanted: dict[str, str]) -> bytes:
    """Zip the sources with bytecode, since compiling would dominate the check. Another Python uses the sources."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, source in wanted.items():
            code = compile(source, name, "exec", dont_inherit=True)
            packed.writestr(name, source)
            packed.writestr(f"{name}c", importlib.util.MAGIC_NUMBER + _UNCHECKED + marshal.dumps(code))
    return archive.getvalue()


def launcher_script(python: str, archive: str, options: str, environment: Mapping[str, str]) -> str:
    return f'{HEADER}{_exports(environment)}exec {quote(python)} -s {quote(archive)} {quote(options)} "$@"\n'


def _exports(environment: Mapping[str, str]) -> str:
    """Slurm gives its scripts no PATH."""
    return "".join(f"export {name}={quote(value)}\n" for name, value in sorted(environment.items()))


def entry_script(hook: str, check: str | None, site_script: str | None) -> str:
    """The site's own script goes first, and its status stands. Of the check's, only its verdict can fail a hook."""
    lines = [f'{quote(site_script)} "$@"' if site_script else "true", "status=$?"]
    if check:
        lines.append(f"[ ! -x {quote(check)} ] || {quote(check)} {hook}")
        lines.append(f'[ $? -ne {UNFIT} ] || [ "$status" -ne 0 ] || status=1')
    return HEADER + "".join(f"{line}\n" for line in (*lines, 'exit "$status"'))


def runs_site_script(entry_text: str) -> bool:
    return '"$@"\nstatus=' in entry_text


def _edit(file: Path, content: bytes) -> None:
    """The copy is kept away from Slurm's folder, where a pattern might take it in."""
    copy = state_file(f"slurm-conf/{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{file.name}")
    for folder in (state_file(""), copy.parent):
        folder.mkdir(parents=True, exist_ok=True, mode=0o750)
    shutil.copy2(file, copy)
    before = file.stat()
    _replace(file, content, before.st_mode & 0o7777, (before.st_uid, before.st_gid))


def _replace(file: Path, content: bytes, mode: int, owner: tuple[int, int] = (-1, -1)) -> None:
    """slurmd may read it at any moment, and nodes that share it may write it together. No pattern sees the draft."""
    file.parent.mkdir(parents=True, exist_ok=True, mode=0o755)
    with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".", delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fchown(draft.fileno(), *owner)
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
    Path(draft.name).replace(file)
