"""Rollouts in the database, with how far each has come with each node."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, func, insert, select

from ..model.incident import Activity
from ..model.order import Rollout, RolloutNode, RolloutState, Turn, Variables
from .incidents import NoSuchIncident
from .tables import MAX_ID, Repository, build, incidents, rollout_nodes, rollouts


class Rollouts(Repository):
    def add(self, change: str, variables: Variables, max_nodes: int, actor: str, nodes: Sequence[str]) -> int:
        new = {"state": RolloutState.RUNNING, "message": "", "started_at": self.now, "has_passed_canary": False}
        number = self._add(rollouts, change=change, variables=variables, max_nodes=max_nodes, actor=actor, **new)
        rows = [{"rollout": number, "node": it, "turn": Turn.PENDING, "message": ""} for it in nodes]
        self.connection.execute(insert(rollout_nodes), rows)
        return number

    def get(self, number: int, *, with_nodes: bool = True) -> Rollout:
        found = self._read(1, rollouts.c.id == number, with_nodes=with_nodes) if 0 < number <= MAX_ID else []
        if not found:
            raise NoSuchIncident(f"there is no rollout {number}")
        return found[0]

    def latest(self, count: int) -> list[Rollout]:
        return self._read(count)

    def unfinished(self, *, with_nodes: bool = True) -> list[Rollout]:
        return self._read(None, rollouts.c.ended_at.is_(None), with_nodes=with_nodes)

    def change(self, number: int, **values: Any) -> None:
        self._update(rollouts, rollouts.c.id == number, **values)

    def change_node(self, number: int, node: str, **values: Any) -> None:
        self._update(rollout_nodes, rollout_nodes.c.rollout == number, rollout_nodes.c.node == node, **values)

    def repeat(self, number: int, turns: Sequence[Turn]) -> None:
        """Makes the nodes that have one of these turns pending again."""
        chosen = rollout_nodes.c.rollout == number, rollout_nodes.c.turn.in_(turns)
        self._update(rollout_nodes, *chosen, turn=Turn.PENDING, message="")

    def playbooks_running(self, number: int) -> int:
        started = select(rollout_nodes.c.incident).filter_by(rollout=number, turn=Turn.STARTED)
        query = select(func.count()).where(incidents.c.id.in_(started), incidents.c.activity == Activity.REPAIR)
        return self.connection.scalar(query) or 0

    def _read(self, count: int | None, *conditions: ColumnElement[bool], with_nodes: bool = True) -> list[Rollout]:
        """Oldest first."""
        rows = self.connection.execute(select(rollouts).where(*conditions).order_by(rollouts.c.id.desc()).limit(count))
        found = [build(Rollout, it, state=RolloutState(it["state"])) for it in rows.mappings()]
        for it in found if with_nodes else ():
            its = self.connection.execute(select(rollout_nodes).filter_by(rollout=it.id).order_by("node"))
            it.nodes = [RolloutNode(row.node, Turn(row.turn), row.incident, row.message) for row in its]
        return found[::-1]
