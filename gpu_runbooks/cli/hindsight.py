"""What report, risk and replay share."""

from __future__ import annotations

from ..errors import BadInput
from ..settings import Settings
from ..site.inventory import Inventory
from .terminal import Terminal


def inventory_if_any(terminal: Terminal, settings: Settings) -> Inventory | None:
    """The history is worth reading even when the inventory is broken, or an ansible.cfg names none."""
    try:
        return Inventory.load(settings) if settings.inventory or settings.ansible_config else None
    except BadInput as error:
        terminal.warn(f"going on without the inventory: {error}", "warning")
        return None
