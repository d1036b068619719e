"""The drain reason that marks a fence as ours: gpu-runbooks[INCIDENT/RUN] STAGE: WHY #CHECKSUM."""

from __future__ import annotations

import re
import unicodedata
import zlib
from dataclasses import dataclass

# The Slurm health check has found a fault, and no repair has begun.
FOUND = "found"
SPARE = "spare"
_STAGES = f"{FOUND}|{SPARE}|repairing|restarting|held|burning-in|maintaining|quarantined"
_MARKER = re.compile(
    rf"gpu-runbooks\[([\w.-]+)/(\w+)\] ({_STAGES}): (.*?)"
    r"(?: ; was: (.*?))?(?: ; down since @(\d+))?( ; power cut)?(?: ; replacing \(([\w,-]*)\))? #\w{4}"
)
_UNSAFE = re.compile(r"[^\w .,:()/+=@-]+", re.ASCII)
# Unlike an adopted reason, `why` is never compared, so it keeps more of a person's words.
_UNSAFE_IN_WHY = re.compile(r"[^\w .,:()/+=@#'!?&<>*-]+", re.ASCII)


@dataclass
class Marker:
    incident: str
    run: str
    stage: str
    why: str
    # The original drain reason, if we adopted someone else's fence.
    was: str = ""
    # When the node was found down, as Unix time. Set while a power cycle is not yet recorded in its ledger.
    down_since: int = 0
    # The BMC has accepted the power cycle.
    is_cut: bool = False
    # Set once a cloud guest's replacement has begun: the faulty GPUs that it gives back. The guest's disk may be lost.
    boards: list[str] | None = None

    @classmethod
    def parse(cls, reason: str) -> Marker | None:
        """Returns None for another party's reason, and for an edited marker: whoever edited it now owns the fence."""
        match = _MARKER.fullmatch(reason)
        if not match or reason != _with_checksum(reason.rpartition(" #")[0]):
            return None
        incident, run, stage, why, was, down_since, cut, listed = match.groups(default="")
        boards = None if match[8] is None else [it for it in listed.split(",") if it]
        return cls(incident, run, stage, why, was, int(down_since or 0), bool(cut), boards)

    @classmethod
    def for_spare(cls, incident: str, run: str, pool: str, was: str = "") -> Marker:
        return cls(incident, run, SPARE, f"parked in the pool {pool}", was)

    def __str__(self) -> str:
        was = f" ; was: {quoted(self.was)}" if self.was else ""
        down = f" ; down since @{self.down_since}" if self.down_since else ""
        cut = " ; power cut" if self.is_cut else ""
        boards = "" if self.boards is None else f" ; replacing ({','.join(filter(is_board_id, self.boards))})"
        return _with_checksum(
            f"gpu-runbooks[{self.incident}/{self.run}] {self.stage}: {printable(self.why)}{was}{down}{cut}{boards}"
        )


def _with_checksum(text: str) -> str:
    return f"{text} #{zlib.crc32(text.encode()) & 0xFFFF:04x}"


def is_board_id(text: str) -> bool:
    """A serial number or a UUID. A node reports it, so nothing else may reach a marker or a variable."""
    return bool(re.fullmatch(r"[\w-]{1,64}", text, re.ASCII))


def quoted(text: str) -> str:
    """The part of a text that a marker keeps."""
    return _UNSAFE.sub(" ", text).strip()[:160].strip()


def printable(text: str) -> str:
    """The part of `why` that a marker keeps. No template can be made of it."""
    unaccented = "".join(it for it in unicodedata.normalize("NFKD", text) if not unicodedata.combining(it))
    return " ".join(_UNSAFE_IN_WHY.sub(" ", unaccented).split())[:160].strip()
