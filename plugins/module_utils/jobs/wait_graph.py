"""Follows the waits in flight recorder dumps, across process groups, to the ranks that wait for no one."""

from __future__ import annotations

from typing import Iterable, Iterator, NamedTuple

from .flight_recorder import Traces, Wait


class Suspect(NamedTuple):
    rank: int
    reason: str
    # It has a dump, which shows that it never entered what others wait in.
    is_proven: bool = False


class _Stall(NamedTuple):
    """A collective that is the first unfinished one of every member that has a dump and has not finished it."""

    group: str
    waits: dict[int, Wait]
    # The members with no dump.
    missing: list[int]
    # No member has an earlier send or receive that could be what holds it up.
    is_first: bool


class WaitGraph:
    def __init__(self, traces: Traces, world: int) -> None:
        self._groups = traces.groups
        self.dumps = {int(rank): dump for rank, dump in sorted(traces.dumps.items(), key=lambda it: int(it[0]))}
        self._members = self._find_members(world)
        self._waits = self._real_waits()
        self.waiting = [rank for rank, waits in self._waits.items() if waits]
        # Each rank's first unfinished collective, by group and rank.
        self._collectives: dict[str, dict[int, Wait]] = {}
        for rank, waits in self._waits.items():
            for wait in waits:
                if not wait.is_p2p:
                    self._collectives.setdefault(wait.group, {})[rank] = wait

    def describe(self, wait: Wait) -> str:
        group = self._groups[wait.group]
        purpose = f" ({group.purpose})" if group.purpose not in ("", "undefined") else ""
        return f"{wait.operation or 'operation'} {wait.number} of group {group.name}{purpose}"

    def first_wait(self, rank: int) -> str:
        return f"Rank {rank} waits in {self.describe(self._waits[rank][0])}."

    def mismatch(self) -> list[Suspect]:
        """Two ranks that called different things at the same place in a group, the rarer call first."""
        for key, waits in self._collectives.items():
            calls: dict[int, dict[tuple[str, str], list[int]]] = {}
            for rank, wait in waits.items():
                if wait.operation and not self._groups[key].has_p2p:
                    calls.setdefault(wait.number, {}).setdefault((wait.operation, wait.shape), []).append(rank)
            for found in calls.values():
                if len(found) > 1:
                    ranks = [it[0] for it in sorted(found.values(), key=len)[:2]]
                    return [Suspect(rank, self._called(rank, waits[rank])) for rank in ranks]
        return []

    def is_deadlock(self) -> bool:
        """Every rank waits in a collective that another has not entered, and that one waits in turn."""
        least = {
            key: min(self._enqueued(rank, key) for rank in self._members[key] if rank in self.dumps)
            for key in self._collectives
            if all(rank in self.dumps for rank in self._members[key]) and not self._groups[key].has_p2p
        }
        firsts = [waits[0] if waits else None for waits in self._waits.values()]
        return all(it and it.operation and least.get(it.group, it.number) < it.number for it in firsts)

    def suspects(self) -> tuple[list[Suspect], list[Suspect]]:
        """Those that the dumps single out, and others with no dump, of which one at least holds the job up."""
        stalls = list(self._stalls())
        whole = [it for it in stalls if not it.missing]
        found = {it.rank: it for stall in whole if stall.is_first for it in self._odd_ones(stall)}
        found.update(self._odd_behind_p2p([it for it in whole if not it.is_first]))
        found.update(self._absent())
        # A like group with all its dumps that stands at the same place shows that the cause is elsewhere.
        explained = {self._place(it) for it in whole}
        lacking = [it for it in stalls if it.missing and (it.is_first or not (found or self._place(it) in explained))]
        is_ordered = all(wait.operation for waits in self._waits.values() for wait in waits)
        unsure: dict[int, Suspect] = {}
        excused = self._held_up_by(set(found))
        for stall in sorted(lacking, key=lambda it: (len(it.missing), len(self._members[it.group]))):
            ranks = [rank for rank in stall.missing if excused.get(rank, 1 << 30) >= len(self._members[stall.group])]
            if len(ranks) < len(stall.missing) or any(rank in found for rank in ranks):
                continue
            reason = f"left no dump, and the others wait for it in {self.describe(next(iter(stall.waits.values())))}"
            each = {rank: Suspect(rank, f"Rank {rank} {reason}.") for rank in ranks}
            (found if len(ranks) == 1 and is_ordered else unsure).update(each)
        if not found and not unsure:
            unsure = self._missing_peers()
            found = {} if unsure else self._last_resort(whole)
        return sorted(found.values()), sorted(unsure.values())

    def _find_members(self, world: int) -> dict[str, list[int]]:
        users: dict[str, list[int]] = {}
        for rank, dump in self.dumps.items():
            for key in {*dump.enqueued, *(wait.group for wait in dump.waits)}:
                users.setdefault(key, []).append(rank)
        everyone = list(range(max(world, max(self.dumps, default=-1) + 1)))
        members = {}
        for key, ranks in users.items():
            group = self._groups[key]
            # A group that every dump knows is taken for the whole job.
            is_whole = group.purpose == "default_pg" or (len(ranks) == len(self.dumps) and not key.startswith("#"))
            members[key] = group.members or (everyone if is_whole else ranks)
        return members

    def _real_waits(self) -> dict[int, list[Wait]]:
        """A doubtful operation has failed if someone is missing from it, came late, or still waits in it."""
        waits = [wait for dump in self.dumps.values() for wait in dump.waits]
        failed = {(it.group, it.number) for it in waits if it.is_late or not it.is_doubtful}
        for key in {it.group for it in waits if it.is_doubtful}:
            counts = {self._enqueued(rank, key) if rank in self.dumps else -1 for rank in self._members[key]}
            if len(counts) > 1:
                failed.add((key, max(counts)))
        return {rank: [it for it in dump.waits if (it.group, it.number) in failed] for rank, dump in self.dumps.items()}

    def _enqueued(self, rank: int, group: str) -> int:
        return self.dumps[rank].enqueued.get(group, 0)

    def _called(self, rank: int, wait: Wait) -> str:
        return f"Rank {rank} called {self.describe(wait)}{f' on {wait.shape}' if wait.shape else ''}."

    def _likeness(self, wait: Wait) -> tuple[str, int, str]:
        return self._groups[wait.group].purpose, wait.number, wait.operation

    def _place(self, stall: _Stall) -> tuple[str, int, str]:
        return self._likeness(next(iter(stall.waits.values())))

    def _peer(self, wait: Wait) -> int | None:
        members = self._members[wait.group]
        return members[wait.peer] if wait.peer is not None and wait.peer < len(members) else None

    def _absent(self) -> dict[int, Suspect]:
        """Ranks that have not entered what another waits in, and have nothing to wait for themselves."""
        found: dict[int, Suspect] = {}
        for key, waits in self._collectives.items():
            waiter, wait = max(waits.items(), key=lambda it: it[1].number)
            # A receive is often posted ahead of time. If those who went on have the same one open, it stops no one.
            passed = self._open_p2p(waits)
            for rank in self._members[key]:
                if rank not in self.dumps or not all(self._likeness(it) in passed for it in self._waits[rank]):
                    continue
                if self._enqueued(rank, key) < wait.number or (self._groups[key].has_p2p and not self._waits[rank]):
                    reason = f"Rank {rank} never entered {self.describe(wait)}, in which rank {waiter} waits."
                    found[rank] = found.get(rank) or Suspect(rank, reason, is_proven=True)
        for waiter, own in self._waits.items():
            for wait in own:
                peer = self._peer(wait)
                if peer is not None and self._waits.get(peer) == [] and peer not in found:
                    reason = f"Rank {peer} never answered {self.describe(wait)}, in which rank {waiter} waits."
                    found[peer] = Suspect(peer, reason, is_proven=True)
        return found

    def _stalls(self) -> Iterator[_Stall]:
        for key, waits in self._collectives.items():
            number = min(wait.number for wait in waits.values())
            stuck = {rank: wait for rank, wait in waits.items() if wait.number == number}
            members = self._members[key]
            if any(self._enqueued(rank, key) < number for rank in members if rank in self.dumps):
                continue
            missing = [rank for rank in members if rank not in self.dumps]
            if not all(wait.operation for wait in stuck.values()):
                # Counters alone do not tell which of a rank's waits came first.
                yield _Stall(key, stuck, missing, all(len(self._waits[rank]) == 1 for rank in stuck))
            elif all(next(it for it in self._waits[rank] if not it.is_p2p) is wait for rank, wait in stuck.items()):
                yield _Stall(key, stuck, missing, all(self._waits[rank][0] is wait for rank, wait in stuck.items()))

    def _odd_ones(self, stall: _Stall) -> list[Suspect]:
        """Everyone has entered it. A rank may still stand out, as one whose GPU has stopped does."""
        members, waits = self._members[stall.group], stall.waits
        if self._groups[stall.group].has_p2p or stall.group.startswith("#"):
            return []
        others_wait = all(self._waits[rank] for rank in members)
        signs = {
            "alone has not finished": list(waits) if len(waits) == 1 and others_wait else [],
            "came more than a timeout late to": [rank for rank, wait in waits.items() if wait.is_late],
            "has not started, as the others have,": [rank for rank, it in waits.items() if not it.has_started]
            * any(it.has_started for it in waits.values()),
            # Rank 0 may stop to print the loss, while the others enqueue more.
            "stopped calling sooner than the others that wait in": [rank for rank in self._laggards(members) if rank],
        }
        for sign, ranks in signs.items():
            if 0 < 2 * len(ranks) <= len(members):
                collective = self.describe(next(iter(waits.values())))
                return [Suspect(rank, f"Rank {rank} {sign} {collective}.") for rank in ranks]
        return []

    def _odd_behind_p2p(self, stalls: list[_Stall]) -> dict[int, Suspect]:
        """An odd one counts if the others have the same sends and receives open, and like groups have no odd one."""
        by_place: dict[tuple[str, int, str], list[list[Suspect]]] = {}
        for stall in stalls:
            odd = self._odd_ones(stall) if self._place(stall)[2] else []
            if odd:
                passed = self._open_p2p(set(stall.waits) - {it.rank for it in odd})
                alike = [it for it in odd if self._open_p2p([it.rank]) <= passed]
                by_place.setdefault(self._place(stall), []).append(alike)
        return {it.rank: it for found in by_place.values() if len(found) == 1 for it in found[0]}

    def _last_resort(self, whole: list[_Stall]) -> dict[int, Suspect]:
        """The waits go round in a circle. One rank alone in it may still be behind in a collective."""
        found = {it.rank: it for stall in whole for it in self._odd_ones(stall)}
        for key, waits in self._collectives.items():
            wait = max(waits.values(), key=lambda it: it.number)
            for rank in self._members[key]:
                own = self._waits.get(rank)
                if own and all(it.is_p2p for it in own) and self._enqueued(rank, key) < wait.number:
                    found[rank] = Suspect(rank, f"Rank {rank} alone never entered {self.describe(wait)}.")
        return found if len(found) == 1 else {}

    def _open_p2p(self, ranks: Iterable[int]) -> set[tuple[str, int, str]]:
        return {self._likeness(it) for rank in ranks for it in self._waits[rank] if it.is_p2p}

    def _laggards(self, members: list[int]) -> list[int]:
        most: dict[str, int] = {}
        for rank in members:
            for key, count in self.dumps[rank].enqueued.items():
                if not self._groups[key].has_p2p and not key.startswith("#"):
                    most[key] = max(most.get(key, 0), count)
        return [rank for rank in members if any(n < most.get(key, 0) for key, n in self.dumps[rank].enqueued.items())]

    def _held_up_by(self, suspects: set[int]) -> dict[int, int]:
        """Ranks that may be waiting for a suspect: the size of the smallest group shared, or 0 if it is held up."""
        found: dict[int, int] = {}
        for key, members in self._members.items():
            if not suspects.isdisjoint(members):
                size = 0 if key in self._collectives else len(members)
                found.update({rank: min(size, found.get(rank, size)) for rank in members if rank not in self.dumps})
        return found

    def _missing_peers(self) -> dict[int, Suspect]:
        found = {}
        for waiter, waits in self._waits.items():
            for wait in waits:
                peer = self._peer(wait)
                if peer is not None and peer not in self.dumps:
                    reason = f"Rank {peer} left no dump, and rank {waiter} waits for it in {self.describe(wait)}."
                    found[peer] = Suspect(peer, reason)
        return found
