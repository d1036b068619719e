"""Counts what is going on in the fleet and in each rack."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from operator import itemgetter

from ..settings import Settings
from ..site.inventory import Inventory
from ..store.books import Books
from ..store.figures import Brief
from .admission import FLEET, Load, Scope, rack_scope_name
from .incident import Activity
from .spread import Failures, Spread, longest_window


class Census:
    def __init__(self, books: Books, settings: Settings, inventory: Inventory) -> None:
        self._books, self._now, self._settings, self._inventory = books, books.now, settings, inventory
        self._breakers = books.breakers.all()
        longest = max(settings.fleet.breaker_window, settings.rack.breaker_window)
        self._by_rack: dict[str | None, list[Brief]] = defaultdict(list)
        for brief in books.figures.current(books.now - timedelta(seconds=longest)):
            self._by_rack[inventory.racks.get(brief.node)].append(brief)

    def loads(self) -> list[Load]:
        """Of the fleet, and of the racks where anything is going on."""
        racks = {*filter(None, self._by_rack), *filter(self._is_tripped, self._inventory.rack_sizes)}
        return [self.load(rack) for rack in (None, *sorted(racks))]

    def load(
        self, rack: str | None, *, besides: str | None = None, is_awaited: Callable[[Brief], bool] = lambda brief: False
    ) -> Load:
        """Without a rack, the fleet's. `besides` is a node that is not to count against a budget."""
        others = [it for it in self._briefs(rack) if it.node != besides]
        scope = self._scope(rack)
        unexamined = (it for it in others if it.examined_at is None and is_awaited(it))
        confirmed = (node for _, node, _ in self._counted(self._briefs(rack), scope.breaker_window))
        return Load(
            scope,
            in_repair=len({it.node for it in others if self._is_in_repair(it)}),
            out_of_service=len({it.node for it in others if it.is_out}),
            confirmed=self._causes(rack, confirmed),
            unexamined=self._causes(rack, (it.node for it in unexamined)),
            is_tripped=self._is_tripped(rack),
        )

    def spread(self, rack: str | None, fault: str | None) -> Spread | None:
        """What trips that breaker, now that a node has failed with this fault."""
        scope = self._scope(rack)
        window, failures = longest_window(scope), Failures(scope)
        recent = self._books.figures.confirmed(self._now - timedelta(seconds=window))
        inside = (it for it in recent if not rack or self._inventory.racks.get(it.node) == rack)
        counted = sorted(self._counted(inside, window), key=itemgetter(0))
        for at, node, its_fault in counted:
            failures.add(self._cause(rack, node), its_fault, at.timestamp())
        if (spread := failures.spread(fault, self._now.timestamp())) is None:
            return None
        # By name, also where a whole rack has counted as one.
        since = self._now - timedelta(seconds=spread.seconds)
        nodes = {node for at, node, its_fault in counted if at > since and spread.fault in (None, its_fault)}
        return replace(spread, nodes=sorted(nodes))

    def _counted(self, briefs: Iterable[Brief], window: int) -> Iterator[tuple[datetime, str, str | None]]:
        for it in briefs:
            if it.confirmed_at and it.confirmed_at > self._counts_from(window, it):
                yield it.confirmed_at, it.node, it.fault

    def _briefs(self, rack: str | None) -> list[Brief]:
        return self._by_rack.get(rack, []) if rack else [it for its in self._by_rack.values() for it in its]

    def _scope(self, rack: str | None) -> Scope:
        if rack is None:
            return Scope.of(FLEET, self._settings.fleet, len(self._inventory.nodes))
        return Scope.of(rack_scope_name(rack), self._settings.rack, self._inventory.rack_sizes[rack])

    def _causes(self, rack: str | None, nodes: Iterable[str]) -> int:
        return len({self._cause(rack, node) for node in nodes})

    def _cause(self, rack: str | None, node: str) -> str:
        """To the fleet, a rack whose own breaker is open is one failure."""
        its = self._inventory.racks.get(node)
        return rack_scope_name(its) if not rack and its and self._is_tripped(its) else node

    def _counts_from(self, window: int, brief: Brief) -> datetime:
        """What a person has seen when they reset either breaker counts for neither again."""
        names = (FLEET, rack_scope_name(self._inventory.racks.get(brief.node, "")))
        resets = (self._breakers[name].reset_at for name in names if name in self._breakers)
        return max([self._now - timedelta(seconds=window), *filter(None, resets)])

    def _is_tripped(self, rack: str | None) -> bool:
        breaker = self._breakers.get(rack_scope_name(rack) if rack else FLEET)
        return bool(breaker and breaker.opened_at)

    def _is_in_repair(self, brief: Brief) -> bool:
        # An AWX job goes on although nobody follows it.
        is_alive = bool(self._settings.awx or (brief.claimed_until and brief.claimed_until > self._now))
        return brief.activity == Activity.REPAIR and is_alive
