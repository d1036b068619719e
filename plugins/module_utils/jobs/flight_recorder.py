"""A digest of PyTorch's flight recorder dumps: how far each rank has come in each group, and what it waits for."""

from __future__ import annotations

import json
import re
import zlib
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Dict, List, NamedTuple, Optional

from ..base.records import Record
from . import unpickle
from .packed import Packed

MOST_BYTES = 64 << 20
MOST_RANKS = 1 << 18
_MOST_GROUPS = 256
_MOST_MEMBERS_TEXT = 8 << 20
_MOST_ENTRIES = 100_000
_MOST_WAITS = 32
_RANK = re.compile(r"(?<!\d)(\d{1,6})(?:\.[A-Za-z]+){0,2}$")
_PEER = re.compile(r"\d+ ?(?:->|<-) ?(\d{1,6})$")
_PIPELINE = re.compile(r"(?i)^pipeline|(?:^|_)pp$")
_SAME_SIZE = ("all_reduce", "broadcast", "_all_gather_base", "_reduce_scatter_base")


@dataclass
class Group(Record):
    name: str
    # What it is for, such as TENSOR_MODEL_PARALLEL_GROUP.
    purpose: str = ""
    # Empty if the dumps do not say, as with gloo.
    members: List[int] = field(default_factory=list)
    # Its ranks also send to each other in pairs, so that their counts need not agree.
    has_p2p: bool = False


@dataclass
class Wait(Record):
    """A rank's first unfinished operation in a group, or with a peer."""

    group: str
    number: int
    # Empty if the dump has only counters.
    operation: str = ""
    # The size and type of the input, if all ranks must agree on them.
    shape: str = ""
    is_p2p: bool = False
    # Counted within the group.
    peer: Optional[int] = None
    has_started: bool = False
    # gloo records a failed operation as done, so a rank's last one may or may not have ended well.
    is_doubtful: bool = False
    # The rank came to it more than a whole timeout after its previous one.
    is_late: bool = False


@dataclass
class Dump(Record):
    # The number of the last operation that the rank has enqueued, by group.
    enqueued: Dict[str, int] = field(default_factory=dict)
    # In the order of their calls, if each has its operation.
    waits: List[Wait] = field(default_factory=list)
    # When it began to wait, in seconds since 1970.
    at: Optional[float] = None


@dataclass
class Traces(Packed):
    # By name and members, since groups that were split from one share a name.
    groups: Dict[str, Group] = field(default_factory=dict)
    # By rank.
    dumps: Dict[str, Dump] = field(default_factory=dict)

    def add(self, stream: BinaryIO, name: str) -> None:
        """Raises ValueError, and changes nothing, if the file is no dump."""
        rank = _RANK.search(name)
        try:
            if not rank or int(rank[1]) >= MOST_RANKS:
                raise ValueError("its name does not end in a rank")
            reader = _Reader(_load(stream), self.groups)
            dump = reader.dump()
        except ValueError as error:
            raise ValueError(f"{name} is not a flight recorder dump that can be read: {error}") from None
        except (TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError):
            raise ValueError(f"{name} is not a flight recorder dump: its fields are not PyTorch's") from None
        self.merge(Traces(reader.groups, {str(int(rank[1])): dump}))

    def merge(self, other: Traces) -> None:
        for key, group in other.groups.items():
            known = self.groups.setdefault(key, group)
            if group.has_p2p and not known.has_p2p:
                self.groups[key] = replace(known, has_p2p=True)
        for rank, dump in other.dumps.items():
            # Of two dumps of one rank, the later has come further.
            self.dumps[rank] = max(self.dumps.get(rank, dump), dump, key=lambda it: sum(it.enqueued.values()))


class _Entry(NamedTuple):
    group_id: str
    number: int
    is_p2p: bool
    fields: dict[str, Any]


def _load(stream: BinaryIO) -> dict[str, Any]:
    data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
    if data[:1] == b"\x80":
        found = unpickle.loads(data)
    elif data[:100].lstrip()[:1] == b"{":
        if sum(map(data.count, (b",", b"[", b"{"))) > unpickle.MOST_VALUES:
            raise ValueError(f"it has more than {unpickle.MOST_VALUES:,} values")
        found = json.loads(data, parse_int=_integer)
    else:
        raise ValueError("it is neither a pickle nor JSON" if data else "it is empty")
    if not isinstance(found, dict) or not found.keys() & {"entries", "pg_status"}:
        raise ValueError("it has neither entries nor counters")
    return found


def _integer(value: Any) -> int:
    """The JSON form has its counters as strings."""
    return int(value[:20] if isinstance(value, str) else value)


def _word(value: Any) -> str:
    """A short text that is safe to show."""
    if not isinstance(value, (str, int)):
        raise TypeError
    return re.sub(r"[^\w :<>.-]", "", str(value)[:64], flags=re.ASCII)


class _Reader:
    def __init__(self, dump: dict[str, Any], known: dict[str, Group]) -> None:
        status, config = dump.get("pg_status") or {}, dump.get("pg_config") or {}
        if max(len(status), len(config)) > _MOST_GROUPS:
            raise ValueError(f"it has more than {_MOST_GROUPS} process groups")
        self.groups: dict[str, Group] = {}
        self._keys: dict[str, str] = {}
        self._read_groups(config, known)
        # The counters and entries have an id that each process counts for itself. Only names agree between ranks.
        self._counters = {
            _word(key): (_integer(it["last_enqueued_collective"]), _integer(it["last_completed_collective"]))
            for key, it in status.items()
        }
        self._entries = [self._entry(it) for it in (dump.get("entries") or [])[-_MOST_ENTRIES:]]
        self._last = {it.group_id: it for it in self._entries}
        if len(self._last) > _MOST_GROUPS:
            raise ValueError(f"it has more than {_MOST_GROUPS} process groups")
        self._group_of = self._match_ids()

    def dump(self) -> Dump:
        enqueued = {self._group_of[key]: max(it[0], 0) for key, it in self._counters.items()}
        collectives = {it.group_id: it.number for it in self._entries if not it.is_p2p}
        enqueued.update({self._group_of[key]: number for key, number in collectives.items()})
        for key in {self._group_of[it.group_id] for it in self._entries if it.is_p2p}:
            self.groups[key] = replace(self.groups[key], has_p2p=True)
        unfinished = self._unfinished(set(collectives))
        waits: dict[tuple[str, str], Wait] = {}
        for index in unfinished[: 100 * _MOST_WAITS]:
            wait = self._wait(index)
            if len(waits) < _MOST_WAITS and not (wait.is_p2p and wait.operation == "coalesced" and waits):
                waits.setdefault((wait.group, wait.operation if wait.is_p2p else ""), wait)
        for key, (last, completed) in self._counters.items():
            if last > max(completed, 0) and key not in self._last:
                waits[key, "counters"] = Wait(self._group_of[key], max(completed, 0) + 1)
        if not waits and self._entries and self._is_gloo(self._entries[-1]):
            unfinished = [len(self._entries) - 1]
            waits["", ""] = replace(self._wait(unfinished[0]), is_doubtful=True)
        created = self._created(unfinished[0]) if unfinished else 0
        return Dump(enqueued, list(waits.values()), float(created // 10**9) or None)

    def _read_groups(self, config: dict[str, Any], known: dict[str, Group]) -> None:
        room = _MOST_MEMBERS_TEXT
        for name, it in config.items():
            ranks = it.get("ranks") or ""
            room -= len(ranks)
            if room < 0 or len(ranks) > 8 * MOST_RANKS:
                raise ValueError("its process groups are too large")
            text = ranks if isinstance(ranks, str) else str([_integer(rank) for rank in ranks])
            key = f"{_word(name)}/{zlib.crc32(text.replace(' ', '').encode(errors='replace')):x}"
            if name != "":
                purpose = _word(it.get("desc") or "")
                self._keys[_word(name)] = key
                self.groups[key] = known.get(key) or Group(
                    _word(name), purpose, _members(text), bool(_PIPELINE.search(purpose))
                )

    def _entry(self, fields: dict[str, Any]) -> _Entry:
        is_p2p = fields.get("is_p2p") is True
        number = fields.get("p2p_seq_id" if is_p2p else "collective_seq_id", fields.get("seq_id"))
        group_id = fields["pg_id"] if "pg_id" in fields else fields["process_group"][0]
        group_id = str(group_id) if isinstance(group_id, int) else _word(group_id)
        return _Entry(group_id, _integer(number), is_p2p, fields)

    def _match_ids(self) -> dict[str, str]:
        found = {}
        for group_id, entry in self._last.items():
            name, purpose = map(_word, entry.fields.get("process_group", (group_id, ""))[:2])
            found[group_id] = self._keys.get(name, name)
            self.groups.setdefault(found[group_id], Group(name, purpose))
        # Ids and names both count up as groups are made, so the two lists line up if they are equally long.
        ids, names = list(self._counters), list(self._keys)
        if len(ids) == len(names) and all(map(str.isdigit, ids + names)):
            lined_up = dict(zip(sorted(ids, key=int), (self._keys[name] for name in sorted(names, key=int))))
            if all(lined_up.get(group_id) == key for group_id, key in found.items()):
                return lined_up
        if "0" in self._keys:
            found.setdefault("0", self._keys["0"])
        # Ranks with the same ids have the same part in the job, and can be compared.
        part = zlib.crc32(" ".join(sorted(ids)).encode())
        for group_id in set(ids) - set(found):
            found[group_id] = f"#{group_id}/{part:x}"
            self.groups[found[group_id]] = Group(f"#{group_id}")
        return found

    def _unfinished(self, with_collectives: set[str]) -> list[int]:
        """The parts of a batch stay "scheduled" for ever, so the counters and the batch's own entry decide too."""
        done = {it[:3] for it in self._entries if it.fields.get("state") == "completed"}
        mixed = with_collectives & {it.group_id for it in self._entries if it.is_p2p}
        found = []
        for index, it in enumerate(self._entries):
            last, completed = self._counters.get(it.group_id, (0, -1))
            is_counted = last == completed or (it.number <= completed and it.group_id not in mixed)
            if not (it[:3] in done or is_counted or (it.fields.get("retired") and self._is_gloo(it))):
                found.append(index)
        return found

    def _is_gloo(self, entry: _Entry) -> bool:
        return bool(entry.fields.get("profiling_name", "").startswith("gloo"))

    def _created(self, index: int) -> int:
        return _integer(self._entries[index].fields.get("time_created_ns") or 0)

    def _wait(self, index: int) -> Wait:
        entry = self._entries[index]
        fields = entry.fields
        operation = _word(fields.get("profiling_name", "")).rpartition(":")[2]
        peer = _PEER.search(operation)
        shape = ""
        if operation in _SAME_SIZE and fields.get("input_sizes"):
            size = 1
            for length in fields["input_sizes"][0][:16]:
                size *= _integer(length)
            shape = f"{size} {_word((fields.get('input_dtypes') or [''])[0])}".strip()
        timeout = _integer(fields.get("timeout_ms") or 0) * 10**6
        return Wait(
            self._group_of[entry.group_id],
            entry.number,
            operation,
            shape,
            is_p2p=entry.is_p2p or bool(peer),
            peer=int(peer[1]) if peer else None,
            has_started=fields.get("state") == "started",
            is_late=index > 0 and 0 < timeout < self._created(index) - self._created(index - 1),
        )


def _members(text: str) -> list[int]:
    members = list(dict.fromkeys(int(it[0]) for it in re.finditer(r"\d{1,9}", text)))
    if members and max(members) >= MOST_RANKS:
        raise ValueError(f"it has a rank above {MOST_RANKS}")
    return members
