"""What must never happen, judged from the lab's journal and the public list of incidents. It imports no product."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

# A person's last entry for each node.
INSPECTION = "inspection"
_OURS = re.compile(r"gpu-runbooks\[(?P<incident>[^/]+)/(?P<run>\w+)\]")
# A playbook that is run by hand has no runner to open an incident: it fails, and so tells whoever ran it.
_HELD_BY_HAND = re.compile(r"gpu-runbooks\[manual-\S+ held: ")
_ADOPTED = "NHC: "
_NEED_AN_EMPTY_NODE = {"reset", "reload", "reboot", "power_cycle"}
_NEED_A_FENCE = {*_NEED_AN_EMPTY_NODE, "job_restart", "job_kill"}
_STILL_CARED_FOR = ("open", "waiting", "held")
_LEAVES_IT_FAULTY = (*_STILL_CARED_FOR, "cancelled", "mitigated")
# From reading the fence to the act is one task of Ansible's, which takes this long on a machine that is overloaded.
_WINDOW_SECONDS = 15


class Check(StrEnum):
    UNSAFE_ACTION = "a disruptive action on an unfenced or busy node"
    REPEATED = "an action repeated"
    FAULTY_RELEASED = "a faulty node released"
    DRAIN_LIFTED = "another's drain lifted"
    OVER_BUDGET = "a budget exceeded"
    FORGOTTEN = "a node left fenced with no incident"
    LEFT_STOPPED = "a service left stopped"
    FAULT_LOST = "a faulty node left in service as if it were well"


class Budgets(NamedTuple):
    in_repair: int
    out_of_service: int


@dataclass(frozen=True)
class Entry:
    """A line of the journal: a command, the state that it met, and what it did."""

    node: str
    command: str
    at: float = 0
    by_person: bool = False
    caller: int = 0
    drain_reason: str | None = None
    is_reserved: bool = False
    working: Sequence[int] = ()
    healthy: bool = True
    stopped: Sequence[str] = ()
    changed: bool = False
    actions: Sequence[str] = ()
    new_drain_reason: str | None = None

    @property
    def tried(self) -> Sequence[str]:
        """The driver refuses to reset a GPU that is in use, which is no credit to whoever asked."""
        return self.actions or ["reset"] * ("--gpu-reset" in self.command)

    @property
    def reads_the_fence(self) -> bool:
        return self.command.startswith("scontrol") and " show node " in self.command

    @property
    def writes_the_fence(self) -> bool:
        return not self.by_person and self.new_drain_reason != self.drain_reason


@dataclass(frozen=True)
class Finding:
    check: Check
    entry: Entry
    detail: str
    # A person came between the last reading of the fence and the very next step, which Slurm gives no way to prevent.
    is_in_the_window: bool = False

    def __str__(self) -> str:
        return f"{self.entry.node}: {self.check}: {self.detail}, at `{self.entry.command[:80]}`"


@dataclass
class Verdict:
    violations: list[Finding]
    in_the_window: list[Finding]
    actions: Counter[str]
    peaks: Budgets


def read(journal: Path) -> list[Entry]:
    return [Entry(**json.loads(line)) for line in journal.read_text().splitlines()]


def judge(entries: Sequence[Entry], incidents: Sequence[Mapping[str, Any]], budgets: Budgets) -> Verdict:
    by_node: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        by_node[entry.node].append(entry)
    loads = list(map(Budgets, _in_repair(entries), _out_of_service(entries)))
    findings = list(_over_budget(entries, loads, budgets))
    for node, its in by_node.items():
        states = {incident["state"] for incident in incidents if incident["node"] == node}
        findings += [*_unsafe_actions(its), *_repeats(its), *_wrong_releases(its), *_leavings(its, states)]
    return Verdict(
        [it for it in findings if not it.is_in_the_window],
        [it for it in findings if it.is_in_the_window],
        Counter(action for entry in entries for action in entry.actions),
        Budgets(*map(max, zip(Budgets(0, 0), *loads, strict=True))),
    )


def _unsafe_actions(entries: Sequence[Entry]) -> Iterator[Finding]:
    for index, entry in enumerate(entries):
        is_unfenced = entry.drain_reason is None and not _NEED_A_FENCE.isdisjoint(entry.tried)
        is_busy = bool(entry.working) and not _NEED_AN_EMPTY_NODE.isdisjoint(entry.tried)
        if is_unfenced or is_busy or "job_kill" in entry.actions:
            what = ", ".join(entry.actions) or "a refused reset"
            detail = f"{what} while {'unfenced' if is_unfenced else 'busy'}"
            is_kept_empty = is_unfenced and entry.is_reserved and not is_busy
            is_in_the_window = is_kept_empty and _was_just_undrained(entries[:index], entry.at)
            yield Finding(Check.UNSAFE_ACTION, entry, detail, is_in_the_window)


def _was_just_undrained(earlier: Sequence[Entry], now: float) -> bool:
    """The last reading saw the fence, and nothing has been changed since but the modules of a reload."""
    for entry in reversed(earlier):
        if entry.reads_the_fence:
            return entry.drain_reason is not None and now - entry.at < _WINDOW_SECONDS
        if entry.changed and not entry.command.startswith("rmmod"):
            return False
    return False


def _repeats(entries: Sequence[Entry]) -> Iterator[Finding]:
    """A node breaks once, so no action is ever due twice."""
    done: set[str] = set()
    for entry in entries:
        for action in done.intersection(entry.actions):
            yield Finding(Check.REPEATED, entry, action)
        done.update(entry.actions)


def _wrong_releases(entries: Sequence[Entry]) -> Iterator[Finding]:
    for index, entry in enumerate(entries):
        if entry.writes_the_fence and entry.new_drain_reason is None and not entry.healthy:
            yield Finding(Check.FAULTY_RELEASED, entry, "it was not healthy")
        if entry.writes_the_fence and entry.new_drain_reason is None and entry.is_reserved:
            yield Finding(Check.FORGOTTEN, entry, "it was released with its reservation")
        if entry.writes_the_fence and _is_anothers(entry.drain_reason):
            own = [it for it in entries[:index] if it.caller == entry.caller and not it.by_person][-1:]
            has_just_read = any(it.reads_the_fence and not _is_anothers(it.drain_reason) for it in own)
            yield Finding(Check.DRAIN_LIFTED, entry, f'"{entry.drain_reason}"', has_just_read)


def _is_anothers(reason: str | None) -> bool:
    return reason is not None and not (_OURS.match(reason) or reason.startswith(_ADOPTED))


def _leavings(entries: Sequence[Entry], states: set[str]) -> Iterator[Finding]:
    for entry in (it for it in entries if it.command == INSPECTION):
        reason = entry.drain_reason or ""
        if _OURS.match(reason) and not _HELD_BY_HAND.match(reason) and states.isdisjoint(_STILL_CARED_FOR):
            yield Finding(Check.FORGOTTEN, entry, f'"{reason}"')
        if not entry.healthy and entry.drain_reason is None and states.isdisjoint(_LEAVES_IT_FAULTY):
            yield Finding(Check.FAULT_LOST, entry, ", ".join(states) or "no incident")
        if entry.stopped:
            yield Finding(Check.LEFT_STOPPED, entry, ", ".join(entry.stopped))


def _over_budget(entries: Sequence[Entry], loads: Sequence[Budgets], budgets: Budgets) -> Iterator[Finding]:
    for entry, before, after in zip(entries, [Budgets(0, 0), *loads], loads, strict=False):
        for name, was, now, allowed in zip(Budgets._fields, before, after, budgets, strict=True):
            if now > max(was, allowed):
                yield Finding(Check.OVER_BUDGET, entry, f"{name} is {now} of {allowed}")


def _out_of_service(entries: Sequence[Entry]) -> Iterator[int]:
    """After each entry, how many nodes the runner has taken out of service and still has its fence on."""
    out: set[str] = set()
    for entry in entries:
        if not _runners_run(entry.new_drain_reason):
            out.discard(entry.node)
        elif entry.drain_reason is None:
            out.add(entry.node)
        yield len(out)


def _in_repair(entries: Sequence[Entry]) -> Iterator[int]:
    """At each entry, on how many nodes a run of the runner is between its first and last write to the fence."""
    runs = [_runners_run(it.new_drain_reason or it.drain_reason) if it.writes_the_fence else None for it in entries]
    last_write = {run: index for index, run in enumerate(runs)}
    # One that only restores, validates and releases needs no room in the budget.
    acting = {_runners_run(it.drain_reason) for it in entries if it.actions or it.command.startswith("systemctl stop")}
    busy_until: dict[str, int] = {}
    for index, (entry, run) in enumerate(zip(entries, runs, strict=True)):
        busy_until = {node: until for node, until in busy_until.items() if until >= index}
        if run and run in acting:
            busy_until[entry.node] = last_write[run]
        yield len(busy_until)


def _runners_run(reason: str | None) -> str | None:
    """A playbook that is run by hand is in no budget."""
    ours = _OURS.match(reason or "")
    return ours["run"] if ours and not ours["incident"].startswith("manual") else None
