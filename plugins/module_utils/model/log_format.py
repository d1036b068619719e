"""How a component describes a kernel message that it judges."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

# A PCI function's address. Its slot is the group `slot`.
PCI = r"(?P<slot>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})\.[0-7]"


class Role(Enum):
    """A line's place in a report of several lines, such as a stack trace."""

    OPENS = "opens"
    CONTINUES = "continues"
    CLOSES = "closes"


class LogFormat(NamedTuple):
    # The kind of its DeviceEvent. Empty for a line that only adds its groups to a report.
    kind: str
    # Text that every such message has. Lines are searched for it first, so the longer and rarer, the quicker.
    keyword: str
    # From the start of the message, where a user can put only a process's name of 15 characters.
    # The event takes the groups `name` (or else `slot`), `detail` and `count`.
    pattern: str
    # The lines of one report share their groups.
    report: str = ""
    role: Role = Role.CONTINUES
    # It only ends another event, so a log that has nothing else says nothing of the node.
    is_routine: bool = False
