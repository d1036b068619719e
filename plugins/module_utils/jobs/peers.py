"""Finds the node behind failed connections. Each complaint names a peer, and either end may be at fault."""

from __future__ import annotations

from typing import NamedTuple

from ..model.finding import Confidence
from ..model.job_verdict import JobVerdict
from .causes import verdict
from .first_cause import clues
from .messages import COMPLAINTS, DEATHS, Kind
from .story import Event, Firsts, Story, distinct


class _Link(NamedTuple):
    node: str
    # A node, or else the address as it was written.
    peer: str
    event: Event


def broken_link(story: Story) -> JobVerdict | None:
    failed = [it for it in story.complaints if it.kind in (Kind.UNREACHABLE, Kind.NETWORK, Kind.CLOSED)]
    # A process that has exited is as unreachable as a node with a bad cable.
    deaths = Firsts(story.of(*DEATHS))
    links = _links(story, [it for it in failed if it.kind is Kind.UNREACHABLE and not deaths.precede(it)])
    local = [it for it in story.of(Kind.ADAPTER) if not deaths.precede(it) and not story.teardowns.precede(it)]
    ports = story.of(Kind.PORT_DOWN) if failed else []
    for events in (ports, local):
        nodes = distinct(it.node for it in events)
        if len(nodes) == 1 and (not links or any(nodes[0] in it[:2] for it in links) or not _are_named(story, links)):
            return verdict(events[0].kind.value, clues(story, events), nodes=nodes)
    if len(distinct(it.node for it in ports)) > 1 or len(distinct(it.node for it in local)) > 1:
        return verdict("network", clues(story, ports or local))
    # A closed connection names no suspect: the peer's kernel closed it, because a process there had ended.
    return _hub(story, links) or _gone(story, links)


def port_down(story: Story) -> JobVerdict | None:
    """A port that went down and stayed down can hang a job without any other error."""
    back = {it.node: it for it in story.of(Kind.PORT_UP)}
    down = story.of(Kind.PORT_DOWN)
    nodes = distinct(it.node for it in down)
    if len(nodes) != 1 or story.is_after_the_end(down[0]):
        return None
    if nodes[0] in back and back[nodes[0]].seen.count >= sum(it.seen.count for it in down):
        return None
    return verdict("ib_port_error", clues(story, down), nodes=nodes, confidence=Confidence.LOW)


def _links(story: Story, events: list[Event]) -> list[_Link]:
    links = [
        _Link(it.node, story.placement.node_named(it.seen.detail) or it.seen.detail, it)
        for it in events
        if it.node and it.seen.detail and not it.seen.detail.startswith(("127.", "localhost"))
    ]
    # An address that all nodes but one have failed to reach is that one's.
    known, accusers = set(story.nodes), _accusers(links)
    owners = {
        peer: (known - nodes).pop()
        for peer, nodes in accusers.items()
        if peer not in known and len(story.layout.nodes) > 2 and len(nodes) == len(known) - 1 and nodes < known
    }
    links = [it._replace(peer=owners.get(it.peer, it.peer)) for it in links]
    return [it for it in links if it.node != it.peer]


def _accusers(links: list[_Link]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for link in links:
        found.setdefault(link.peer, set()).add(link.node)
    return found


def _are_named(story: Story, links: list[_Link]) -> bool:
    return {it.peer for it in links} <= set(story.nodes)


def _hub(story: Story, links: list[_Link]) -> JobVerdict | None:
    """The node that is at one end of every failed link, with at least two others."""
    ends = {*links[0][:2]} & set(story.nodes) if links else set()
    for link in links:
        ends &= {link.node, link.peer}
    if len(ends) != 1:
        return None
    hub = ends.pop()
    accusers, accused = _accusers(links).get(hub, set()), {it.peer for it in links if it.node == hub} & set(story.nodes)
    alive = {it.node for it in story.of(*COMPLAINTS, Kind.COUNTERS)}
    # A node that first lost a silent peer is only a victim, whom the others lose in turn.
    first = links[0].event
    is_accused_first = len(accusers) > 1 and all(first.precedes(it.event) for it in links if it.node == hub)
    if accused and not accused & alive and len(accused) < 3 and not is_accused_first:
        return None
    if len(accusers) < 2 and len(accused) < 2:
        return None
    events = sorted((it.event for it in links), key=lambda it: it.node == hub)
    return verdict("node_unreachable", clues(story, events), nodes=[hub])


def _gone(story: Story, links: list[_Link]) -> JobVerdict | None:
    """The one peer that could not be reached and has not been heard from since."""
    heard = {it.node for it in story.events if it.kind is not Kind.BUSY}
    silent = {peer: nodes for peer, nodes in _accusers(links).items() if peer in story.nodes and peer not in heard}
    if len(silent) != 1:
        return None
    ((node, accusers),) = silent.items()
    complained = {it.node for it in story.complaints} - {None}
    is_alone = len(complained) == len(story.layout.nodes) - 1 > 1 and all(it.peer == node for it in links)
    if not (len(accusers) > 1 or is_alone) or not story.has_output_of(node):
        return None
    return verdict("node_silent", clues(story, [it.event for it in links if it.peer == node]), nodes=[node])
