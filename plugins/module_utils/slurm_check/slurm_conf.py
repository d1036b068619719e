"""Reads slurm.conf, and changes single lines of it so that they can be changed back."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from typing import Iterator

from ..base import host
from ..model.outcome import Reason, Stop

_ADDED = " # added by gpu-runbooks"
_REPLACED = "# replaced by gpu-runbooks: "
_COMMENT = re.compile(r"(?<!\\)#.*", re.DOTALL)
_INCLUDE = re.compile(r"\s*include\s+(\S+)\s*", re.IGNORECASE)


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
    """slurm.conf with its includes."""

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
