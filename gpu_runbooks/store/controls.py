"""State that all replicas share: pauses, breakers, nodes out of service, NVLink domains, modes and sign-ins."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import delete, func, insert, or_, select

from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Domain

from ..settings import Settings
from .tables import NOW, Repository, breakers, build, domains, identity, nodes_out, pauses, sign_ins

RENEW_EVERY_SECONDS = 20


@dataclass(frozen=True)
class Pause:
    id: int
    # "fleet", "group NAME" or "node NAME".
    scope: str
    actor: str
    since: datetime
    until: datetime | None = None
    comment: str = ""


@dataclass(frozen=True)
class Breaker:
    # "fleet" or "rack NAME".
    scope: str
    opened_at: datetime | None = None
    reset_at: datetime | None = None
    # The nodes whose failures tripped the breaker.
    nodes: list[str] = field(default_factory=list)
    # The number of its latest trip, counted over all breakers, and a summary of the failures.
    trip: int | None = None
    cause: str | None = None


class Pauses(Repository):
    """Each actor has at most one pause in a scope. Ended pauses are kept, so that a repeated resume lifts no other."""

    _IS_ACTIVE = ~pauses.c.is_lifted & or_(pauses.c.until.is_(None), pauses.c.until > NOW)
    _ACTIVE = select(pauses).where(_IS_ACTIVE).order_by("scope", pauses.c.until.desc().nulls_first(), "id")

    def active(self) -> list[Pause]:
        """The pauses in force, by scope and then longest first."""
        return [build(Pause, row) for row in self.connection.execute(self._ACTIVE, {"now": self.now}).mappings()]

    def add(self, scope: str, actor: str, until: datetime | None, comment: str) -> Pause:
        """Adds a pause, replacing the actor's earlier one in that scope."""
        self.connection.execute(delete(pauses).where(pauses.c.scope == scope, pauses.c.actor == actor))
        values = {"scope": scope, "actor": actor, "since": self.now, "until": until, "comment": comment}
        return build(Pause, values, id=self._add(pauses, **values))

    def lift(self, pause: Pause) -> None:
        self._update(pauses, pauses.c.id == pause.id, is_lifted=True)

    def has_ended_pause(self, scope: str, actor: str) -> bool:
        """Whether the actor's latest pause of that scope has expired or been lifted."""
        query = select(pauses.c.id).where(pauses.c.scope == scope, pauses.c.actor == actor, ~self._IS_ACTIVE)
        return self.connection.scalar(query.limit(1), {"now": self.now}) is not None


class Breakers(Repository):
    def all(self) -> dict[str, Breaker]:
        rows = self.connection.execute(select(breakers).order_by("scope")).mappings()
        return {row["scope"]: build(Breaker, row) for row in rows}

    def open(self) -> dict[str, Breaker]:
        return {scope: breaker for scope, breaker in self.all().items() if breaker.opened_at}

    def trip(self, scope: str, nodes: list[str], cause: str | None) -> Breaker:
        number = 1 + (self.connection.scalar(select(func.max(breakers.c.trip))) or 0)
        reset_at = self.connection.scalar(select(breakers.c.reset_at).where(breakers.c.scope == scope))
        return self._put(Breaker(scope, self.now, reset_at, nodes, number, cause))

    def reset(self, breaker: Breaker) -> None:
        self._put(Breaker(breaker.scope, reset_at=self.now, trip=breaker.trip))

    def _put(self, breaker: Breaker) -> Breaker:
        self.connection.execute(delete(breakers).where(breakers.c.scope == breaker.scope))
        self.connection.execute(insert(breakers).values(asdict(breaker)))
        return breaker


class Domains(Repository):
    def all(self) -> dict[str, tuple[str, int]]:
        """By node: its domain's name, and how many nodes that has, or 0."""
        return {row.node: (row.name, row.nodes) for row in self.connection.execute(select(domains))}

    def set(self, node: str, domain: Domain | None) -> None:
        self.connection.execute(delete(domains).where(domains.c.node == node))
        if domain:
            self.connection.execute(insert(domains).values(node=node, name=domain.name, nodes=domain.nodes))


@dataclass(frozen=True)
class NodeOut:
    node: str
    reason: str
    by: str
    since: datetime
    is_counted: bool


class NodesOut(Repository):
    """What the schedulers said at the latest survey."""

    _COUNTED = select(nodes_out.c.node).where(nodes_out.c.is_counted)

    def all(self) -> dict[str, NodeOut]:
        return {row["node"]: build(NodeOut, row) for row in self.connection.execute(select(nodes_out)).mappings()}

    def counted(self) -> list[str]:
        return list(self.connection.scalars(self._COUNTED))

    def put(self, out: NodeOut) -> None:
        self.remove(out.node)
        self.connection.execute(insert(nodes_out), asdict(out))

    def remove(self, node: str) -> None:
        self.connection.execute(delete(nodes_out).where(nodes_out.c.node == node))

    def last_survey(self) -> tuple[datetime | None, str | None]:
        """When the schedulers last answered, and why the latest try has failed, if it has."""
        at, error = self.connection.execute(select(identity.c.surveyed_at, identity.c.survey_error)).one()
        return at, error

    def record_survey(self, at: datetime, error: str | None) -> None:
        self._update(identity, survey_error=error, **({} if error else {"surveyed_at": at}))


class ServiceHeartbeat(Repository):
    """Lets commands see whether a service is running, and in which modes."""

    def record(self, settings: Settings | None) -> None:
        """Stores the service's modes. Pass None when the service stops."""
        modes = settings and settings.model_dump(mode="json", include={"mode", "modes"})
        self._update(identity, served_at=self.now, service_modes=modes)

    def is_served(self) -> bool:
        return bool(self._modes())

    def _modes(self) -> Any:
        is_fresh = identity.c.served_at > self.now - timedelta(seconds=3 * RENEW_EVERY_SECONDS)
        return self.connection.scalar(select(identity.c.service_modes).where(is_fresh))

    def with_service_modes(self, settings: Settings) -> Settings:
        """The settings with the running service's modes. Unchanged if no service is running."""
        if not (modes := self._modes()):
            return settings
        served = Settings.model_validate(modes)
        return settings.model_copy(update={"mode": served.mode, "modes": served.modes})


class SignIns(Repository):
    """The console's sessions."""

    def add(self, proof: str, lifetime: timedelta) -> None:
        self.connection.execute(delete(sign_ins).where(sign_ins.c.expires_at <= self.now))
        self.connection.execute(insert(sign_ins).values(proof=proof, expires_at=self.now + lifetime))

    def find(self, proofs: Collection[str]) -> str | None:
        is_valid = sign_ins.c.proof.in_(proofs), sign_ins.c.expires_at > self.now
        found: str | None = self.connection.scalar(select(sign_ins.c.proof).where(*is_valid))
        return found

    def remove(self, proofs: Collection[str]) -> None:
        self.connection.execute(delete(sign_ins).where(sign_ins.c.proof.in_(proofs)))
