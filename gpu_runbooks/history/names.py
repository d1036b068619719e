"""Past incidents spell a node's name in many ways."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ..errors import BadInput
from ..site.inventory import Inventory


class Names(dict[str, str]):
    """One name for each node: the inventory's, or else the first spelling that was known or asked for, in any case."""

    def __init__(self, inventory: Inventory | None, known: Sequence[str] = ()) -> None:
        super().__init__((node, node) for node in (inventory.nodes if inventory else ()))
        self._inventory = inventory
        self._spellings = {name.lower(): name for name in reversed(known)}

    def __missing__(self, given: str) -> str:
        self[given] = self._spellings.setdefault(given.lower(), given)
        if self._inventory:
            with suppress(BadInput):
                self[given] = self._inventory.resolve(given)
        return self[given]
