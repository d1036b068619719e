"""Finds the node with a bad network path by testing nodes in pairs, and then the failures with good nodes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Dict, Sequence

from ..base.records import Record

_SLOW_SHARE = 0.7


@dataclass
class PairResult(Record):
    client: str
    server: str
    # By port, in Gb/s. 0 where the test failed.
    speeds: Dict[str, float] = field(default_factory=dict)

    @property
    def nodes(self) -> set[str]:
        return {self.client, self.server}


def next_round(nodes: Sequence[str], results: Sequence[PairResult]) -> dict[str, str]:
    """Each client's server. A node that is in doubt gets a good partner, or else one that it has not had."""
    # While all pairs share a node, the best of them may be slow too.
    has_reference = any(it.nodes.isdisjoint(other.nodes) for it in results for other in results)
    good, bad = _good(results) if has_reference else set(), culprits(results)
    doubtful = [it for it in nodes if it not in good and it not in bad]
    free, pairs = [*(it for it in nodes if it in good), *doubtful], {}
    for node in doubtful:
        tried = {name for it in results if node in it.nodes for name in it.nodes}
        partner = next((it for it in free if it != node and it not in tried), None)
        if node in free and partner:
            pairs[node] = partner
            free = [it for it in free if it not in (node, partner)]
    return pairs


def culprits(results: Sequence[PairResult]) -> dict[str, str]:
    """The nodes that have never passed, and have failed with two partners of which one is good; each with why."""
    good, found = _good(results), {}
    for node in sorted({name for it in results for name in it.nodes} - good):
        failed = [it for it in results if node in it.nodes and _slow_ports(it, results)]
        partners = sorted({name for it in failed for name in it.nodes} - {node})
        if len(partners) > 1 and not good.isdisjoint(partners):
            found[node] = f"{', '.join(_slow_ports(failed[-1], results))}, with {' and '.join(partners)}"
    return found


def cleared(results: Sequence[PairResult]) -> list[str]:
    """One pair alone has nothing to be compared with."""
    return sorted(_good(results)) if len(results) > 1 else []


def _good(results: Sequence[PairResult]) -> set[str]:
    return {name for it in results if it.speeds and not _slow_ports(it, results) for name in it.nodes}


def _slow_ports(result: PairResult, results: Sequence[PairResult]) -> list[str]:
    """Against the same port in the best pair. One that works in none, such as an uncabled one, says nothing."""
    slow = []
    for port, speed in result.speeds.items():
        working = [it.speeds[port] for it in results if it.speeds.get(port)]
        usual = max(working, default=0)
        if speed < usual * _SLOW_SHARE:
            slow.append(f"{port} at {speed:.0f} of {usual:.0f} Gb/s")
    has_no_traffic = bool(result.speeds) and not any(result.speeds.values())
    return slow or ["no port worked"] * has_no_traffic
