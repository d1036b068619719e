"""The text by which a fence is known to be ours: gpu-runbooks[INCIDENT/RUN] STAGE: WHY #CHECKSUM."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass

# The check that Slurm runs has found a fault, and no repair has begun.
FOUND = "found"
_SPARE = "spare"
_STAGES = f"{FOUND}|{_SPARE}|repairing|restarting|held|burning-in|maintaining|quarantined"
_MARKER = re.compile(
    rf"gpu-runbooks\[([\w.-]+)/(\w+)\] ({_STAGES}): (.*?)"
    r"(?: ; was: (.*?))?(?: ; down since @(\d+))?( ; power cut)? #\w{4}"
)
_UNSAFE = re.compile(r"[^\w .,:()/+=@-]+", re.ASCII)


@dataclass
class Marker:
    incident: str
    run: str
    stage: str
    why: str
    # The reason of a fence that was adopted.
    was: str = ""
    # The Unix time at which the node was found down, if its power is then cut and its ledger has yet to learn of it.
    down_since: int = 0
    # The BMC has accepted the power cycle.
    is_cut: bool = False

    @classmethod
    def parse(cls, reason: str) -> Marker | None:
        """None too for a marker that has been edited: whoever wrote in it has taken the fence over."""
        match = _MARKER.fullmatch(reason)
        if not match or reason != _sealed(reason.rpartition(" #")[0]):
            return None
        incident, run, stage, why, was, down_since, cut = match.groups(default="")
        return cls(incident, run, stage, why, was, int(down_since or 0), bool(cut))

    @classmethod
    def for_spare(cls, incident: str, run: str, pool: str) -> Marker:
        return cls(incident, run, _SPARE, f"parked in the pool {pool}")

    def __str__(self) -> str:
        was = f" ; was: {_plain(self.was)}" if self.was else ""
        down = f" ; down since @{self.down_since}" if self.down_since else ""
        cut = " ; power cut" if self.is_cut else ""
        return _sealed(f"gpu-runbooks[{self.incident}/{self.run}] {self.stage}: {_plain(self.why)}{was}{down}{cut}")


def _sealed(text: str) -> str:
    return f"{text} #{zlib.crc32(text.encode()) & 0xFFFF:04x}"


def _plain(text: str) -> str:
    return _UNSAFE.sub(" ", text).strip()[:160].strip()
