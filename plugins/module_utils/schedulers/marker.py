"""The text by which a fence is known to be ours: gpu-runbooks[INCIDENT/RUN] STAGE: WHY #CHECKSUM."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass

_STAGES = "repairing|restarting|held|burning-in|maintaining|quarantined"
_MARKER = re.compile(rf"gpu-runbooks\[([\w.-]+)/(\w+)\] ({_STAGES}): (.*?)(?: ; was: (.*))? #\w{{4}}")
_UNSAFE = re.compile(r"[^\w .,:()/+=@-]+", re.ASCII)


@dataclass
class Marker:
    incident: str
    run: str
    stage: str
    why: str
    # The reason of a fence that was adopted.
    was: str = ""

    @classmethod
    def parse(cls, reason: str) -> Marker | None:
        """None too for a marker that has been edited: whoever wrote in it has taken the fence over."""
        match = _MARKER.fullmatch(reason)
        return cls(*match.groups(default="")) if match and reason == _sealed(reason.rpartition(" #")[0]) else None

    def __str__(self) -> str:
        was = f" ; was: {_plain(self.was)}" if self.was else ""
        return _sealed(f"gpu-runbooks[{self.incident}/{self.run}] {self.stage}: {_plain(self.why)}{was}")


def _sealed(text: str) -> str:
    return f"{text} #{zlib.crc32(text.encode()) & 0xFFFF:04x}"


def _plain(text: str) -> str:
    return _UNSAFE.sub(" ", text).strip()[:160].strip()
