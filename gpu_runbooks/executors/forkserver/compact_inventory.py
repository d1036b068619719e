"""Reads Ansible's inventory into as little memory as possible, since the fork server holds it for hours."""

from __future__ import annotations

import functools
import io
import pickle
from collections.abc import Sequence
from typing import Any

from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader
from ansible.template import is_trusted_as_template, trust_as_template

from ... import heap


def read(sources: Sequence[str]) -> InventoryManager:
    """Parsing leaves more garbage than inventory, and scatters the hosts through it. A copy lets all of it be freed."""
    inventory, packed = InventoryManager(DataLoader(), list(sources)), io.BytesIO()
    try:
        _Pickler(packed).dump(inventory)
    except RecursionError:
        # Many groups that overlap make a long chain of hosts and groups.
        return inventory
    del inventory
    heap.give_back()
    return pickle.loads(packed.getbuffer())


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """Drops a string's place in its file, which is most of its size. A template keeps it, for error messages."""
        if isinstance(value, str) and is_trusted_as_template(value) and "{" not in value:
            return _shared, ("".join(value),)
        return NotImplemented


@functools.cache
def _shared(text: str) -> str:
    trusted: str = trust_as_template(text)
    return trusted
