"""What the parsers of all formats share: their result, node resolution, and extracting a signal's fields from text."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..errors import BadInput
from ..inventory.hosts import Inventory, NoSuchNode
from ..model.signal import MAX_DETAIL, Fault, Signal, names_a_gpu

_XID_IN_TEXT = re.compile(r"(?:(?<![sS])[xX]|(?<=s)X)(?i:id)[ :=_#-]{0,3}(\d{1,3})\b", re.ASCII)


@dataclass(frozen=True)
class ParsedSignal:
    signal: Signal
    # A value that is equal in every repeat of this occurrence. None where repeats cannot be recognised.
    occurrence: object

    @property
    def key(self) -> str | None:
        if self.occurrence is None:
            return None
        text = json.dumps([self.signal.node, self.occurrence], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class NodeResolver:
    inventory: Inventory
    labels: Sequence[str]
    # The name from `?node=` or `--node`, for entries that name no node.
    given: str | None

    def named(self, name: str | None, field: str) -> str:
        name = name or self.given
        if not name:
            raise BadInput(f"{field}: it is missing, so nothing names the node")
        try:
            return self.inventory.resolve(name)
        except BadInput as error:
            raise BadInput(f"{field}: {error}") from None

    def labelled(self, labels: Mapping[str, str]) -> str:
        """The node that an alert's labels name.

        Some may name a pod or localhost, but those that name nodes must agree.
        """
        found: dict[str, str] = {}
        misses = []
        for label in filter(labels.get, self.labels):
            try:
                found.setdefault(self.inventory.resolve(labels[label]), label)
            except NoSuchNode as miss:
                misses.append(f"{label}: {miss}")
        if len(found) > 1:
            raise BadInput(
                "its labels name different nodes: " + ", ".join(f"{by} {node}" for node, by in found.items())
            )
        if not found and (misses or not self.given):
            raise BadInput("; ".join(misses) or f"labels: none of {', '.join(self.labels)} is there to name the node")
        return next(iter(found)) if found else self.named(None, "node")


def first_gpu(names: Iterable[str]) -> str | None:
    return next(filter(names_a_gpu, names), None)


def xid(codes: Iterable[str], *texts: str) -> int | None:
    written = (match[1] for text in texts if (match := _XID_IN_TEXT.search(text[:MAX_DETAIL])))
    # dcgm-exporter's code is 0 when there is none.
    return next((int(code) for code in (*codes, *written) if re.fullmatch(r"[1-9][0-9]{0,5}", code)), None)


def fault(patterns: Iterable[tuple[str, Fault]], text: str) -> Fault:
    """The fault of the first pattern that matches the text."""
    return next((fault for pattern, fault in patterns if re.search(pattern, text[:MAX_DETAIL])), Fault.UNKNOWN)


def detail(title: str, text: str, advice: str = "") -> str:
    """A signal's free text. A monitor's advice goes only here: as a requested runbook it would skip ladder rungs."""
    heading = f"{title[:300]} (recommends {advice[:300]})" if advice else title[:300]
    return ": ".join(filter(None, (heading, text)))[:MAX_DETAIL]
