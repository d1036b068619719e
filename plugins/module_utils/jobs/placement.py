"""Turns ranks, srun's labels, addresses and file names into nodes. Where it is in doubt, it gives none."""

from __future__ import annotations

import re
from itertools import islice
from typing import Iterable, Iterator

from ..model.job_verdict import Layout
from .messages import DEATHS, Kind
from .output import Log
from .sighting import Sighting

_ADDRESS = re.compile(r"[\d.]+$|.*:")
_INTERFACE = re.compile(r"[-_](?:ib|hsn|eth|roce|opa)\d*$")
_RANK_FILE = re.compile(r"(?<![a-z])(?<!local.)(?<!node.)rank[_.-]?(\d{1,6})(?!\d)[^/]*(?:/std\w+(?:\.log)?)?$")
_TASK_FILE = re.compile(r"(?<![a-z])task[_.-]?(\d{1,6})(?!\d)[^/]*$")
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,6})[^\d/]*$")
_LOCAL_FILE = re.compile(r"attempt_\d+/(\d{1,3})/")


def node_of_rank(layout: Layout, rank: int) -> str | None:
    """Ranks fill one node after another."""
    per_node = layout.ranks_per_node
    if per_node <= 0:
        return layout.nodes[0] if len(layout.nodes) == 1 and rank >= 0 else None
    return layout.nodes[rank // per_node] if 0 <= rank < per_node * len(layout.nodes) else None


class Placement:
    """What the output shows of where a rank ran counts for more than the layout's order."""

    def __init__(self, layout: Layout, logs: list[Log]) -> None:
        self.layout = layout
        self.world = len(layout.nodes) * layout.ranks_per_node
        self._names = _unique((_short(node), node) for node in layout.nodes)
        self._names.update({**layout.node_at, **{node: node for node in layout.nodes}})
        lines = [(log, it) for log in logs for it in (*log.addresses, *log.sightings)]
        self._own = {id(log): log.node for log in logs if log.node and _has_one_writer(log)}
        self._learn((it.host, self._own.get(id(log))) for log, it in lines if it.host)
        self._tasks = {task: node for _, it in lines for task, node in self._tasks_in(it)}
        self._task_is_rank = self._tasks_are_ranks([it for _, it in lines])
        self._file_ranks: dict[int, int] = {}
        self._file_nodes: dict[int, str] = {}
        self._read_file_names(logs)
        self._ranks = self._seen_ranks(lines)
        self._is_in_order = all(node_of_rank(layout, rank) in (node, None) for rank, node in self._ranks.items())
        self._blocks = self._seen_blocks()
        self._learn((it.detail, self.node(log, it)) for log, it in lines if it.kind is Kind.ADDRESS)
        self._learn((it.host, self.node(log, it)) for log, it in lines if it.kind is Kind.ADDRESS)

    def node_named(self, name: str) -> str | None:
        """Of a host name or an address."""
        name = name.replace("::ffff:", "").partition("%")[0]
        if name in self._names:
            return self._names[name]
        if not name or _ADDRESS.match(name):
            return None
        if self.layout.nodes:
            return self._names.get(_short(name)) or self._names.get(_INTERFACE.sub("", _short(name)))
        # A word before a colon is not always a host.
        return _short(name) if any(map(str.isdigit, name)) else None

    def node(self, log: Log, it: Sighting) -> str | None:
        if it.named:
            return self.node_named(it.named)
        node, rank = self._stated(log, it), self.rank(log, it)
        if not node and rank is not None:
            node = self.node_of(rank)
        return node or self.node_of_file(log) or (self.layout.nodes[0] if len(self.layout.nodes) == 1 else None)

    def rank(self, log: Log, it: Sighting) -> int | None:
        if it.rank is not None:
            return it.rank
        if it.task is not None and self._task_is_rank and not (it.named and not it.detail.isdigit()):
            return it.task
        return None if it.named else self._file_ranks.get(id(log))

    def node_of(self, rank: int) -> str | None:
        if rank in self._ranks:
            return self._ranks[rank]
        if self._task_is_rank and rank in self._tasks:
            return self._tasks[rank]
        if self._is_in_order:
            return node_of_rank(self.layout, rank)
        return self._blocks.get(rank // self.layout.ranks_per_node) if self._blocks else None

    def node_of_file(self, log: Log) -> str | None:
        rank = self._file_ranks.get(id(log))
        return self._own.get(id(log)) or self._file_nodes.get(id(log)) or (None if rank is None else self.node_of(rank))

    def _learn(self, pairs: Iterable[tuple[str, str | None]]) -> None:
        for name, node in _unique((name, node) for name, node in pairs if node).items():
            if name != "localhost" and not name.startswith("127."):
                self._names.setdefault(name, node)

    def _stated(self, log: Log, it: Sighting) -> str | None:
        """The node by anything but the order of the ranks."""
        node = self.node_named(it.named or it.host) or self._own.get(id(log))
        if node or it.task is None:
            return node
        if it.task in self._tasks:
            return self._tasks[it.task]
        nodes = self.layout.nodes
        is_index = self._task_is_rank is False or it.task == 0 or self.layout.ranks_per_node == 1
        return nodes[it.task] if is_index and it.task < len(nodes) else None

    def _tasks_in(self, it: Sighting) -> Iterator[tuple[int, str]]:
        node = self.node_named(it.named or it.host)
        if node and it.task is not None:
            yield it.task, node
            if it.named and it.kind in DEATHS:
                for first, last in islice(re.findall(r"(\d{1,6})(?:-(\d{1,6}))?", it.detail), 64):
                    yield from ((task, node) for task in range(int(first), int(last or first) + 1)[:256])

    def _tasks_are_ranks(self, lines: list[Sighting]) -> bool | None:
        """None if nothing shows whether srun started ranks or launchers."""
        labelled = [it for it in lines if it.task is not None]
        if any(it.local is not None or it.rank not in (None, it.task) for it in labelled):
            return False
        if any(it.local is not None for it in lines):
            return False
        nodes, tasks = self.layout.nodes, self._tasks
        if any(it.task and (it.rank == it.task or 0 < len(nodes) <= it.task) for it in labelled):
            return True
        if len(set(tasks.values())) < len(tasks):
            return True
        seen = [nodes[task] == node for task, node in tasks.items() if 0 < task < len(nodes)]
        if seen and self.layout.ranks_per_node != 1:
            return not all(seen)
        return True if self.layout.ranks_per_node == 1 else None

    def _read_file_names(self, logs: list[Log]) -> None:
        """A name counts only if the files differ in it: a whole job's one file may be named after its first node."""
        hosts = {id(log): self._node_in(log.name) for log in logs}
        shared = {id(log) for log in logs if not _has_one_writer(log)}
        if len(set(hosts.values()) - {None}) > 1:
            self._file_nodes = {key: node for key, node in hosts.items() if node and key not in shared}
        numbers = {}
        for log in logs:
            ranked = _RANK_FILE.search(log.name) or (self._task_is_rank and _TASK_FILE.search(log.name))
            numbered = _LAST_NUMBER.search(log.name)
            if ranked:
                self._file_ranks[id(log)] = int(ranked[1])
            elif numbered and not hosts[id(log)] and id(log) not in shared and not _LOCAL_FILE.search(log.name):
                numbers[id(log)] = int(numbered[1])
        # Whether srun's pattern had %t or %n shows in the number of files.
        nodes = self.layout.nodes
        counted = {it for it in numbers.values() if it < max(self.world, len(nodes))}
        if len(counted) > 1 and counted == set(range(self.world)):
            self._file_ranks.update({key: it for key, it in numbers.items() if it in counted})
        elif len(counted) > 1 and counted == set(range(len(nodes))):
            self._file_nodes.update({key: nodes[it] for key, it in numbers.items() if it in counted})

    def _node_in(self, path: str) -> str | None:
        parts = re.split(r"([^A-Za-z0-9]+)", path)
        starts = range(0, len(parts), 2)
        names = {"".join(parts[start : start + length]) for start in starts for length in range(1, 16, 2)}
        found = {self._names[name] for name in names if name in self._names}
        return found.pop() if len(found) == 1 else None

    def _seen_ranks(self, lines: list[tuple[Log, Sighting]]) -> dict[int, str]:
        seen = {}
        for log, it in lines:
            rank, node = self.rank(log, it), self._stated(log, it) or self._file_nodes.get(id(log))
            if rank is not None and node:
                # The ranks below it on its node are there too.
                seen.update(dict.fromkeys(range(rank - min(it.local or 0, rank, 64), rank + 1), node))
        return seen

    def _seen_blocks(self) -> dict[int, str]:
        """torchrun may order the nodes in its own way, but still fills one after another."""
        size = self.layout.ranks_per_node
        if size <= 0:
            return {}
        pairs = {(rank // size, node) for rank, node in self._ranks.items()}
        blocks = dict(pairs)
        if len(blocks) < len(pairs) or len(set(blocks.values())) < len(pairs):
            return {}
        unseen, unused = set(range(len(self.layout.nodes))) - set(blocks), set(self.layout.nodes) - set(blocks.values())
        if len(unseen) == len(unused) == 1:
            blocks[unseen.pop()] = unused.pop()
        return blocks


def _has_one_writer(log: Log) -> bool:
    """A launcher's log has the lines of every node."""
    lines = [it for it in (*log.addresses, *log.sightings) if not it.named]
    hosts = {_short(it.host) for it in lines if any(map(str.isdigit, it.host))}
    return len(hosts) <= 1 and len({it.task for it in lines} - {None}) <= 1


def _short(name: str) -> str:
    return name if _ADDRESS.match(name) else name.partition(".")[0]


def _unique(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Without the names that several nodes have, such as a container bridge's address."""
    found: dict[str, str] = {}
    for name, node in pairs:
        found[name] = node if found.get(name, node) == node else ""
    return {name: node for name, node in found.items() if node}
