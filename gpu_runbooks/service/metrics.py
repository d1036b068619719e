"""Prometheus metrics. Gauges come from the database and are equal on all replicas; counters are per process."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason

from ..engine.admission import FleetUsage
from ..engine.execution import ProgressListener
from ..model.approval import ApprovalStatus
from ..model.attempt import Attempt
from ..model.incident import BlockReason, State
from ..notify.sender import Sender
from ..settings import Mode
from ..store.audit import Tier
from ..store.database import StoreDown, Transaction
from .context import Context

_PREFIX = "gpu_runbooks_"
_PHASE_BUCKETS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1200, 3600)
_RECOVERY_WINDOW = timedelta(days=7)


class MetricsCollector(ProgressListener, Collector):
    def __init__(self, context: Context, sender: Sender) -> None:
        self._context, self._sender = context, sender
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self._phases = Histogram(
            f"{_PREFIX}phase_seconds",
            "Time that a playbook spent in a phase.",
            ["phase"],
            buckets=_PHASE_BUCKETS,
            registry=self.registry,
        )
        self._attempts = Counter(
            f"{_PREFIX}attempts", "Playbooks that have ended.", ["runbook", "status"], registry=self.registry
        )

    def ended(self, attempt: Attempt) -> None:
        self._attempts.labels(attempt.runbook, attempt.reason and attempt.reason.status.value).inc()
        for phase, seconds in () if attempt.grant.is_dry and not attempt.is_inspection else attempt.phases.items():
            self._phases.labels(phase).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        signals = {fate: self._context.signals[fate] for fate in ("stored", "duplicate", "skipped")}
        failures = {tier: self._sender.failures[tier] for tier in Tier}
        modes = {mode: mode is self._context.settings.mode for mode in Mode}
        yield _by("fate", signals, "signals", "Signals received.", CounterMetricFamily)
        yield _by("tier", failures, "notification_failures", "Notifications that failed to send.", CounterMetricFamily)
        yield _by("mode", modes, "mode", "1 for the mode that holds where no rule says otherwise.")
        stored, is_up = [], False
        with suppress(StoreDown):
            with self._context.store.reading() as tx:
                stored = [*_incidents(tx), *_times(tx), *self._guards(tx)]
            self._context.store.check()
            is_up = True
        yield GaugeMetricFamily(f"{_PREFIX}database_up", "Whether signals can be stored.", is_up)
        yield from stored

    def _guards(self, tx: Transaction) -> Iterator[Metric]:
        loads = FleetUsage(tx, self._context.settings, self._context.inventory).loads()
        for budget, what in (("in_repair", "in repair"), ("out_of_service", "that we have out of service")):
            yield _by(
                "scope", {it.scope.name: getattr(it, budget) for it in loads}, f"{budget}_nodes", f"Nodes {what}."
            )
            limits = {it.scope.name: getattr(it.scope, budget) for it in loads}
            yield _by("scope", limits, f"{budget}_limit_nodes", f"The budget of nodes {what}.")
        confirmed = {it.scope.name: it.confirmed for it in loads}
        yield _by("scope", confirmed, "breaker_nodes", "Nodes found faulty within the breaker's window.")
        yield _by(
            "scope",
            {it.scope.name: it.scope.breaker for it in loads},
            "breaker_limit_nodes",
            "Faulty nodes that trip the breaker.",
        )
        yield _by(
            "scope", {it.scope.name: it.is_tripped for it in loads}, "breaker_open", "1 while the breaker is open."
        )
        yield _by("scope", {"fleet": 0} | {it.scope: 1 for it in tx.pauses.active()}, "paused", "1 while paused.")


def _incidents(tx: Transaction) -> Iterator[Metric]:
    counts = tx.counts
    states, answers, waits = counts.incidents_by_state(), counts.approvals_by_status(), counts.waiting_by_reason()
    reasons = (*BlockReason, Reason.APPROVAL_NEEDED.value, Reason.JOBS_RUNNING.value, *waits)
    yield _by("state", {state: states[state] for state in State}, "incidents", "Incidents in the database.")
    yield _by("reason", {reason: waits[reason] for reason in reasons}, "incidents_waiting", "Incidents that wait.")
    yield _by("status", {status: answers[status] for status in ApprovalStatus}, "approvals", "Requests for approval.")
    waited = (tx.now - (counts.oldest_request() or tx.now)).total_seconds()
    yield GaugeMetricFamily(f"{_PREFIX}approval_oldest_seconds", "Age of the oldest pending request.", waited)
    yield GaugeMetricFamily(
        f"{_PREFIX}notifications_unsent", "Notifications in the outbox.", counts.notifications_unsent()
    )


def _times(tx: Transaction) -> Iterator[Metric]:
    ages = GaugeMetricFamily(
        f"{_PREFIX}unresolved_seconds",
        "Age of each incident that is active, or whose node is still out of service.",
        labels=["incident", "node", "state", "reason"],
    )
    for it in tx.counts.unresolved():
        ages.add_metric([str(it.id), it.node, it.state, it.reason or ""], (tx.now - it.opened_at).total_seconds())
    yield ages
    times = tx.counts.recovery_seconds(tx.now - _RECOVERY_WINDOW)
    summary = {"mean": statistics.fmean(times), "median": statistics.median(times)} if times else {}
    yield _by("statistic", summary, "recovery_seconds", "From opening to recovery, over the past seven days.")


def _by(
    label: str,
    values: Mapping[Any, float],
    name: str,
    meaning: str,
    kind: type[GaugeMetricFamily | CounterMetricFamily] = GaugeMetricFamily,
) -> Metric:
    family = kind(_PREFIX + name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
