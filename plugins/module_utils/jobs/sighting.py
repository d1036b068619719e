"""What one line of output says, and who says it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Optional, Sequence

from ..base.records import Record
from .clock import time_of
from .messages import COMPLETIONS, EXCEPTION, STATUSES, WARNING, Kind, Rule

MESSAGE_LENGTH = 300

_PREFIX = re.compile(
    r"(?:\[pod/\S+\] )?(?:20\d\d-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+):? (?:std(?:out|err) [FP] )?)?"
    r"(?: *(?P<task>\d{1,6}):(?: |$))?"
    r"(?:\[\d+,(?P<mpi>\d{1,6})\]<std(?:out|err)>: ?)?"
    r"(?:(?:slurmstepd-)?(?P<host>[a-z0-9][a-z0-9.-]{0,99}|[A-Za-z-]{1,40}\d[\d.-]{0,20}): )?"
    r"(?:\[(?!rank)[a-z_]{1,20}(?P<local>\d{1,3})\]:)?"
)
# A progress bar with no newline may stand before it.
_RANK = re.compile(r"\[rank(\d{1,6})\]: ?")
_NCCL_HOST = re.compile(r"(?<![\w.-])(\w[\w.-]{0,99}):\d+:\d+ \[\d+\] ")
# PyTorch counts this rank within the process group. Only in the default group is it the job's rank.
_GROUP_RANK = re.compile(r"\[(PG (?:ID )?0 [^\]]{0,60}?|PG [^\]]{1,120}?)?Rank (\d{1,6})\]")
_SIZE = r"([\d.]{1,12}) (GiB|MiB|KiB|bytes)"
_MEMORY = re.compile(rf"capaci?ty of {_SIZE} of which {_SIZE} is free.*?memory {_SIZE} is allocated.*? and {_SIZE} is")
_UNITS = {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10, "bytes": 1}
_NOT_HOSTS = frozenset({"srun", "slurmstepd", "error", "warning", "ssh", "mpirun", "python", "python3", "bash"})


@dataclass
class Sighting(Record):
    kind: Kind
    line: int
    # Empty if many lines like it are kept already.
    message: str = ""
    rank: Optional[int] = None
    # The rank within its node, and within a process group that may not be the whole job.
    local: Optional[int] = None
    group_rank: Optional[int] = None
    # srun's label: a rank, or a node's index if each task is a torchrun.
    task: Optional[int] = None
    # The host that speaks, and the one that a launcher speaks of. Neither need be a node's name.
    host: str = ""
    named: str = ""
    detail: str = ""
    at: Optional[float] = None
    is_warning: bool = False
    # The last line of a traceback.
    is_raised: bool = False
    count: int = 1

    @property
    def speaker(self) -> tuple[int | None, int | None, int | None, str]:
        return self.rank, self.local, self.task, self.host


def read_line(number: int, line: str, rules: Sequence[Rule]) -> tuple[Sighting, str] | None:
    """Gives the line without its prefixes too."""
    prefix, ranked = _PREFIX.match(line), _RANK.search(line)
    assert prefix, "all of the pattern is optional"
    body = line[max(prefix.end(), ranked.end() if ranked else 0) :]
    if body.startswith("    ") and "\t" not in body[:8]:
        return None  # Source code in a traceback may quote any message.
    raised = EXCEPTION.match(body)
    rule, groups = _match(line, rules)
    if rule is None and raised is None:
        return None
    if rule is None and raised:
        groups = raised.groupdict()
    groups = {**_speaker(line, prefix.groupdict(), ranked[1] if ranked else None), **groups}
    sighting = Sighting(
        _refined(rule.kind if rule else Kind.EXCEPTION, groups, line),
        number,
        line,
        _number(groups.get("rank")),
        _number(groups.get("local")),
        _number(groups.get("group_rank")),
        _number(groups.get("task")),
        groups.get("host", ""),
        groups.get("named", ""),
        " ".join(groups[name] for name in ("detail", "detail2", "detail3") if name in groups),
        time_of(line),
        is_warning=not raised and bool((rule and rule.is_warning) or WARNING.search(line)),
        is_raised=bool(raised),
    )
    return sighting, body


def quote(line: str) -> str:
    """PyTorch puts its counters, and NCCL its peer, far into a line. So a long line keeps its end too."""
    line = " ".join(line.split())
    counters = line.find("ast enqueued")
    if len(line) > MESSAGE_LENGTH and counters > 0:
        line = line[: counters + 100].partition(".This is")[0]
    if len(line) <= MESSAGE_LENGTH:
        return line
    return f"{line[: MESSAGE_LENGTH - 95]} ... {line[-90:]}"


def _match(line: str, rules: Sequence[Rule]) -> tuple[Rule | None, dict[str, str]]:
    for rule in rules:
        needed = rule.needs.search(line) if rule.needs else None
        if needed or not rule.needs:
            read = rule.reads.search(line) if rule.reads else None
            return rule, {key: it for found in (needed, read) if found for key, it in found.groupdict().items() if it}
    return None, {}


def _speaker(line: str, prefix: dict[str, str], rank: str | None) -> dict[str, str]:
    nccl = _NCCL_HOST.search(line) if "NCCL " in line else None
    grouped = _GROUP_RANK.search(line) if "Rank " in line else None
    is_default = grouped and (grouped[1] or "").startswith(("PG 0 ", "PG ID 0 "))
    found = {
        "rank": rank or prefix["mpi"] or (grouped[2] if grouped and is_default else None),
        "local": prefix["local"],
        "group_rank": grouped[2] if grouped else None,
        "task": prefix["task"] or prefix["mpi"],
        "host": nccl[1] if nccl else prefix["host"],
    }
    return {key: value for key, value in found.items() if value and value not in _NOT_HOSTS}


def _refined(kind: Kind, groups: dict[str, str], line: str) -> Kind:
    if kind is Kind.EXIT:
        return next((ended for ended, pattern in STATUSES if pattern.search(groups["status"])), kind)
    if kind is Kind.COMPLETION:
        return COMPLETIONS.get(int(groups["status"]), Kind.NETWORK)
    if kind is Kind.CUDA_OOM and _is_mostly_others(line):
        return Kind.GPU_TAKEN
    if kind is Kind.EXCEPTION and groups["detail"].endswith("MemoryError"):
        return Kind.HOST_OOM
    return kind


def _is_mostly_others(line: str) -> bool:
    """Whether this process's PyTorch held under a quarter of a GPU that was full."""
    found = _MEMORY.search(line)
    if not found:
        return False
    try:
        total, free, allocated, reserved = (float(found[at]) * _UNITS[found[at + 1]] for at in (1, 3, 5, 7))
    except ValueError:
        return False
    return free < total / 4 and allocated + reserved < total / 4


def _number(text: str | None) -> int | None:
    return None if text is None else int(text)
