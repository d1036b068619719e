"""What a node has to do with a spare pool. It is kept apart from the fence, which a resume or a person erases."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass

from ..base.outcome import Reason, Stop
from ..base.records import Record

FORMAT = 1
WORD = re.compile(r"\w[\w.:-]{0,252}", re.ASCII)
_TAG = re.compile(r" ?gpu-runbooks-spares/(\d+)\[([^\]\n]*)\]")


@dataclass
class Tag(Record):
    """As text: gpu-runbooks-spares/1[pool=h100 host=gpu07.example.org covers=gpu01]."""

    # For a spare: its pool, its name in the inventory, and the node that it stands in for.
    pool: str = ""
    host: str = ""
    covers: str = ""
    # For a held node: the spare that it is about to claim.
    wants: str = ""

    @classmethod
    def find(cls, text: str) -> Tag:
        found = _TAG.search(text)
        if not found:
            return cls()
        if int(found[1]) > FORMAT:
            raise Stop(Reason.SCHEDULER_STATE, f"A newer release wrote {found[0].strip()}. Upgrade the collection.")
        pairs = (pair.partition("=") for pair in found[2].split())
        return cls.from_dict({name: value for name, _, value in pairs if WORD.fullmatch(value)})

    @property
    def is_reserve(self) -> bool:
        """A spare that stands in for nobody, and so belongs out of service."""
        return bool(self.pool) and not self.covers

    def put_in(self, text: str) -> str:
        """The text with this tag in place of any other. The rest of it is the site's."""
        return f"{_TAG.sub('', text)} {self}".strip()

    def __str__(self) -> str:
        pairs = " ".join(f"{name}={value}" for name, value in asdict(self).items() if value)
        return f"gpu-runbooks-spares/{FORMAT}[{pairs}]" if pairs else ""
