"""Finds the few lines that matter in gigabytes of output.

Nearly all lines repeat an earlier one but for their numbers. So each block is stripped of digits, and only a shape
that is new is compared with the rules. No Python code runs for the other lines. Where few lines repeat, as in sampled
text, grep first picks those that have any phrase of a rule.
"""

from __future__ import annotations

import re
import string
import subprocess
import tempfile
import zlib
from collections import Counter
from itertools import repeat
from typing import Iterator, TextIO

from .messages import MAY_RAISE, PROGRESS, RULES, Kind, Rule

_BLOCK = 1 << 22
# Of a longer line, the two ends are read.
_LINE = 3000
_MOST_SHAPES = 20_000
# Learning this many shapes takes as long as grep takes for a block.
_MANY_SHAPES = 3000
# More lines of one shape than any job has ranks, with no step between them, add nothing.
_MOST_REPEATS = 50_000
_NUMBERS = b"0123456789abcdef"
_ONLY_LETTERS = bytes(byte if chr(byte) in string.ascii_letters else 32 for byte in range(256))
_CONTROLS = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SURROGATES = re.compile("[\ud800-\udfff]")
_PROGRESS_WORDS = frozenset(
    spelling(word).encode()
    for word in ("loss", "step", "iter", "iteration", "batch")
    for spelling in (str.lower, str.title, str.upper)
)
_DULL, _STEP, _NOTABLE = 0, 1, 2


def _words(text: str) -> list[bytes]:
    return text.encode(errors="replace").translate(_ONLY_LETTERS).split()


def _index() -> dict[bytes, list[tuple[int, str]]]:
    """Each phrase and its rule's number, by the phrase's longest word."""
    index: dict[bytes, list[tuple[int, str]]] = {}
    for number, rule in enumerate(RULES):
        for phrase in rule.phrases:
            index.setdefault(max(_words(phrase), key=len), []).append((number, phrase))
    return index


_PHRASES = _index()
# A colour code may stand within a phrase.
_CUES = {"%|", "\x1b", *(it.decode() for it in _PROGRESS_WORDS), *(it for rule in RULES for it in rule.phrases)}
_ANY_CUE = "|".join([MAY_RAISE.pattern, *(re.sub(r"[][.*+?(){}|]", r"[\g<0>]", it) for it in sorted(_CUES))])


def clean(line: str) -> str:
    if len(line) > _LINE:
        line = f"{line[: _LINE // 2]} {line[-_LINE // 2 :]}"
    return line if line.isprintable() else _SURROGATES.sub("?", _CONTROLS.sub("", line)).replace("\t", " \t")


def step_of(line: str) -> str | None:
    """What tells this step of training from the next, if the line reports one."""
    for pattern in PROGRESS:
        found = pattern.search(line)
        if found:
            return found[1]
    return None


class Scanner:
    """One can read many files, and gains from what it has seen."""

    def __init__(self) -> None:
        self.size = self.checksum = 0
        self._classes: dict[bytes, int] = {}
        self._rules: dict[bytes, tuple[Rule, ...]] = {}
        self._repeats: Counter[bytes] = Counter()
        self._muted: list[bytes] = []

    def lines(self, stream: TextIO) -> Iterator[tuple[int, str, tuple[Rule, ...] | None]]:
        """Number, text and the rules that may match. A sample of the lines of training comes too, with None."""
        self.size = self.checksum = first = 0
        self.listen_again()
        for block in self._blocks(stream):
            shapes = block.translate(None, _NUMBERS).split(b"\n")
            lines = block.split(b"\n")
            classes = self._classify(block, shapes, lines)
            start = 0
            while start < len(lines):
                found = classes.find(_NOTABLE, start)
                end = len(lines) if found < 0 else found
                for index in _some_steps(classes, start, end):
                    yield first + index, _text(lines[index]), None
                if found >= 0:
                    self._count(shapes[found])
                    yield first + found, _text(lines[found]), self._rules[shapes[found]]
                start = end + 1
            first += len(lines)

    def listen_again(self) -> None:
        """The job has moved on, so lines that had become too many may be news."""
        for shape in self._muted:
            if shape in self._rules:
                self._classes[shape] = _NOTABLE
        self._muted.clear()
        self._repeats.clear()

    def _count(self, shape: bytes) -> None:
        self._repeats[shape] += 1
        if self._repeats[shape] == _MOST_REPEATS:
            self._classes[shape] = _DULL
            self._muted.append(shape)

    def _blocks(self, stream: TextIO) -> Iterator[bytes]:
        """Whole lines, without the last newline."""
        rest = b""
        while True:
            block = stream.read(_BLOCK).encode(errors="replace")
            if not block:
                break
            self.checksum = self.checksum or zlib.crc32(block)
            self.size += len(block)
            if b"\0" in block:
                block = block.replace(b"\0", b"")
            if b"\r" in block:
                block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            whole, newline, rest = (rest + block).rpartition(b"\n")
            if newline:
                yield whole
            if len(rest) > 2 * _LINE:
                rest = rest[:_LINE] + b" " + rest[-_LINE:]
        if rest:
            yield rest

    def _classify(self, block: bytes, shapes: list[bytes], lines: list[bytes]) -> bytes:
        try:
            return bytes(map(self._classes.__getitem__, shapes))
        except KeyError:
            pass
        if len(self._classes) > _MOST_SHAPES or sum(map(len, self._classes)) > 2 * _BLOCK:
            self._classes.clear()
            self._rules.clear()
            self.listen_again()
        examples = dict(zip(shapes, lines))
        new = examples.keys() - self._classes.keys()
        if len(new) > _MANY_SHAPES:
            new &= {shapes[it] for it in _lines_with_a_cue(block)}
        for shape in new:
            self._classes[shape] = self._learn(shape, _text(examples[shape]))
        return bytes(map(self._classes.get, shapes, repeat(_DULL)))

    def _learn(self, shape: bytes, line: str) -> int:
        words = set(_words(line))
        numbers = {number for word in words & _PHRASES.keys() for number, phrase in _PHRASES[word] if phrase in line}
        rules = tuple(RULES[number] for number in sorted(numbers))
        if rules and rules[0].kind is Kind.HARMLESS:
            return _DULL
        is_telling = any(rule.kind is not Kind.BUSY for rule in rules) or MAY_RAISE.search(line)
        if not is_telling and ("%|" in line or not words.isdisjoint(_PROGRESS_WORDS)) and step_of(line):
            return _STEP
        if is_telling or rules:
            self._rules[shape] = rules
            return _NOTABLE
        return _DULL


def _lines_with_a_cue(block: bytes) -> Iterator[int]:
    """Counted from 0. Python's own regular expressions take ten times as long for so many phrases."""
    argv = ["grep", "-anE", "-e", _ANY_CUE]
    with tempfile.TemporaryFile() as file:
        file.write(block)
        file.seek(0)
        found = subprocess.run(argv, stdin=file, capture_output=True, env={"LC_ALL": "C"}, check=False)
    if found.returncode not in (0, 1):
        raise OSError(0, f"grep failed: {found.stderr.decode(errors='replace')}")
    return (int(it.partition(b":")[0]) - 1 for it in found.stdout.splitlines())


def _text(line: bytes) -> str:
    return clean(line.decode(errors="replace"))


def _some_steps(classes: bytes, start: int, end: int) -> list[int]:
    """The first, one from the middle, and the last two."""
    first = classes.find(_STEP, start, end)
    if first < 0:
        return []
    last = classes.rfind(_STEP, start, end)
    middle, second_last = classes.find(_STEP, (first + last) // 2, end), classes.rfind(_STEP, first, last)
    return sorted({first, middle, max(first, second_last), last})
