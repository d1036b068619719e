"""A node's BMC, whichever protocol it speaks."""

from __future__ import annotations

from typing import Protocol

from .access import Access, BmcError
from .identity import Identity
from .ipmi import Ipmi
from .redfish import Redfish

__all__ = ["Access", "Bmc", "BmcError", "Identity", "connect"]


class Bmc(Protocol):
    def identity(self) -> Identity:
        """The machine whose power this BMC controls."""

    def is_on(self) -> bool:
        """A node that is on its way up or down counts as on."""

    def other_restart_cause(self) -> str:
        """What last restarted the node, if the BMC knows that it was not one of its own power commands."""

    def cycle(self) -> str:
        """Cut the power and restore it, or only turn on a node that is off. Says what it did."""


def connect(access: Access) -> Bmc:
    """Checks the settings. Nothing is sent until the first question."""
    if access.protocol == "redfish":
        return Redfish(access)
    if access.protocol == "ipmi":
        return Ipmi(access)
    raise BmcError(f"The BMC's protocol is redfish or ipmi, not {access.protocol!r}.")
