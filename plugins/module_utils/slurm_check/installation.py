"""Installs the quick check: its Python archive, its hook scripts, and the lines of slurm.conf that run them."""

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
from typing import Dict, Iterator, List, Mapping

from ..base import host
from ..base.records import Record
from ..components.nvidia.nvml import pynvml
from ..components.registry import policy_of
from ..lifecycle.ledger import state_file
from ..model.outcome import Reason, Stop
from . import program
from .program import EPILOG, PERIODIC, PROLOG, UNFIT, Options

KEYS = {PROLOG: "Prolog", EPILOG: "Epilog", PERIODIC: "HealthCheckProgram"}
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
_ADDED = " # added by gpu-runbooks"
_REPLACED = "# replaced by gpu-runbooks: "
_COMMENT = re.compile(r"(?<!\\)#.*", re.DOTALL)
_INCLUDE = re.compile(r"\s*include\s+(\S+)\s*", re.IGNORECASE)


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
        self._plan_program()
        for hook in KEYS:
            self._plan_hook(hook)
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
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment.update({"SLURM_CONF": self._request.conf, **self._request.environment})
        for command in ("scontrol", "squeue"):
            if not shutil.which(command, path=environment.get("PATH")):
                advice = "Give a PATH that has it in slurm_check_environment."
                raise Stop(Reason.BAD_SETTING, f"The check needs {command} on the node to drain it. {advice}")
        sources = bundle_sources()
        if not is_bundle_current(host.path(self._archive), sources):
            self.files[self._archive] = pack_bundle(sources)
        self._plan(self._options, json.dumps(self._request.options.to_dict(), indent=1, sort_keys=True) + "\n")
        self._plan(self._launcher, launcher_script(sys.executable, self._archive, self._options, environment))

    def _plan_hook(self, hook: str) -> None:
        key, entry = KEYS[hook], f"{self._request.folder}/{hook}"
        check = self._launcher if hook in self._request.hooks else None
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
    """Slurm gives its scripts no PATH."""
    exports = "".join(f"export {name}={quote(value)}\n" for name, value in sorted(environment.items()))
    return f'{HEADER}{exports}exec {quote(python)} -s {quote(archive)} {quote(options)} "$@"\n'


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


@dataclass
class Line:
    file: str
    number: int
    text: str
    value: str

    @property
    def is_ours(self) -> bool:
        return self.text.rstrip().endswith(_ADDED)


@dataclass
class SlurmConf:
    """slurm.conf with its includes. It changes single lines, so that they can be changed back."""

    path: str
    # Each file's lines with their endings, as read and then as changed.
    files: dict[str, list[str]] = field(default_factory=dict)
    # Each change in words, for an operator who edits the file by hand.
    edits: list[str] = field(default_factory=list)
    changed_files: set[str] = field(default_factory=set)

    def lines(self, key: str) -> list[Line]:
        """Those that set the key, in Slurm's order of reading."""
        found = []
        for file, number, text in self._walk(self.path):
            setting = _COMMENT.sub("", text)
            if re.search(rf"(?:^|\s){key}\s*=", setting, re.IGNORECASE):
                value = _value(key, setting)
                is_continued = number > 0 and self.files[file][number - 1].rstrip().endswith("\\")
                if value is None or is_continued:
                    raise Stop(Reason.BAD_SETTING, f"{file}, line {number + 1}: give {key} one line of its own.")
                found.append(Line(file, number, text, value))
        return found

    def last(self, key: str) -> Line | None:
        return next(reversed(self.lines(key)), None)

    def replaced(self, key: str) -> Line | None:
        """The site's own line, which ours has taken the place of."""
        for file, number, text in self._walk(self.path):
            value = _value(key, _COMMENT.sub("", text[len(_REPLACED) :])) if text.startswith(_REPLACED) else None
            if value is not None:
                return Line(file, number, text, value)
        return None

    def set(self, key: str, value: str) -> None:
        old, new = self.last(key), f"{key}={value}{_ADDED}\n"
        if old is None:
            lines = self.files[self.path]
            lines[-1:] = [*(_with_newline(line) for line in lines[-1:]), new]
            self._note(self.path, f"add `{new.strip()}`")
        else:
            kept = [] if old.is_ours else [_REPLACED + _with_newline(old.text)]
            self.files[old.file][old.number : old.number + 1] = [*kept, new]
            self._note(
                old.file, f"replace `{old.text.strip()}` with " + " and ".join(f"`{it.strip()}`" for it in (*kept, new))
            )

    def restore(self, key: str, ours: Line) -> None:
        del self.files[ours.file][ours.number]
        self._note(ours.file, f"delete `{ours.text.strip()}`")
        old = self.replaced(key)
        if old:
            self.files[old.file][old.number] = old.text[len(_REPLACED) :]
            self._note(old.file, f"uncomment `{old.text[len(_REPLACED) :].strip()}`")

    def absolute(self, path: str) -> str:
        return posixpath.join(posixpath.dirname(self.path), path)

    def content(self, file: str) -> bytes:
        return "".join(self.files[file]).encode(errors="surrogateescape")

    def _note(self, file: str, edit: str) -> None:
        self.changed_files.add(file)
        self.edits.append(f"In {file}, {edit}")

    def _walk(self, file: str, within: tuple[str, ...] = ()) -> Iterator[tuple[str, int, str]]:
        if file in within:
            raise Stop(Reason.BAD_SETTING, f"{file} includes itself.")
        for number, text in enumerate(self._read(file)):
            included = _INCLUDE.fullmatch(_COMMENT.sub("", text))
            if included:
                yield from self._walk(self.absolute(self._with_cluster_name(included[1])), (*within, file))
            else:
                yield file, number, text

    def _with_cluster_name(self, path: str) -> str:
        """Slurm wants the name set before an Include uses it."""
        settings = (_COMMENT.sub("", text) for lines in self.files.values() for text in lines)
        name = next(filter(None, (_value("ClusterName", setting) for setting in settings)), "%c")
        return path.replace("%c", name.lower())

    def _read(self, file: str) -> list[str]:
        if file not in self.files:
            try:
                lines = host.path(file).read_bytes().splitlines(keepends=True)
            except OSError as error:
                advice = "Set slurm_check_conf to the slurm.conf that slurmd reads."
                raise Stop(Reason.BAD_SETTING, f"{file} cannot be read ({error.strerror}). {advice}") from None
            self.files[file] = [line.decode(errors="surrogateescape") for line in lines]
        return self.files[file]


def _value(key: str, setting: str) -> str | None:
    found = re.fullmatch(rf'\s*{key}\s*=\s*(?:"([^"]*)"|([^\s\\]*))\s*', setting, re.IGNORECASE)
    return found[1] or found[2] or "" if found else None


def _with_newline(line: str) -> str:
    return line if line.endswith("\n") else f"{line}\n"
