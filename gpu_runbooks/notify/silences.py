"""Keeps a silence in Alertmanager for each node that is being repaired, and for no other."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import httpx

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status

from ..http_client import client_of
from ..inventory.hosts import Inventory
from ..settings.sections import Alertmanager
from ..store.audit import RUNNER
from ..store.database import Store

# Short, so that the silences of a runner that has died expire soon.
_DURATION = timedelta(minutes=10)
_CHECK_EVERY = timedelta(minutes=1)
_ACTIVE_WAITS = [reason.value for reason in Reason if reason.status in (Status.DRAINING, Status.BUSY)]
_COMMENT = re.compile(r"(?P<node>\S+) is being repaired: incident \d+")


@dataclass
class Silences:
    store: Store
    labels: list[str]
    client: httpx.Client
    _last_sync: tuple[dict[str, int], datetime] | None = None

    @classmethod
    def of(cls, store: Store, settings: Alertmanager) -> Silences:
        return cls(store, settings.labels, client_of(settings, "alertmanager", "/api/v2"))

    def sync(self, inventory: Inventory) -> None:
        """Creates, extends and deletes silences. Raises httpx.HTTPError if Alertmanager fails or refuses."""
        with self.store.reading() as tx:
            wanted, now = {it.node: it.id for it in tx.counts.worked_on(_ACTIVE_WAITS)}, tx.now
        if self._last_sync and self._last_sync[0] == wanted and now - self._last_sync[1] < _CHECK_EVERY:
            return
        # All of a silence's matchers must match, so each label needs one of its own.
        missing = {(node, label) for node in wanted for label in self.labels}
        for node, silence in self._ours(inventory):
            slot = node, silence["matchers"][0]["name"]
            if slot not in missing:
                self.client.delete(f"/silence/{silence['id']}").raise_for_status()
            elif datetime.fromisoformat(silence["endsAt"]) - now < _DURATION / 2:
                self._put(silence, now)
            missing.discard(slot)
        for node, label in sorted(missing):
            matcher = {"name": label, "value": inventory.pattern_of(node), "isRegex": True}
            comment = f"{node} is being repaired: incident {wanted[node]}"
            self._put(
                {"matchers": [matcher], "comment": comment, "createdBy": RUNNER, "startsAt": now.isoformat()}, now
            )
        self._last_sync = wanted, now

    def _ours(self, inventory: Inventory) -> list[tuple[str, dict[str, Any]]]:
        """The live silences that we created for our own nodes. Another installation may share the Alertmanager."""
        listed = self.client.get("/silences").raise_for_status().json()
        live = (it for it in listed if it["createdBy"] == RUNNER and it["status"]["state"] != "expired")
        named = ((_COMMENT.fullmatch(it["comment"]), it) for it in sorted(live, key=lambda it: it["id"]))
        return [(match["node"], it) for match, it in named if match and match["node"] in inventory.nodes]

    def _put(self, silence: dict[str, Any], now: datetime) -> None:
        self.client.post("/silences", json=silence | {"endsAt": (now + _DURATION).isoformat()}).raise_for_status()
