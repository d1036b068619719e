"""The last ten minutes of a running job's GPUs and ports, from Prometheus."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_report import Pace

from ..errors import BadInput
from ..http_client import client_of
from ..inventory.hosts import Inventory
from ..settings import sections
from . import prometheus
from .prometheus import Measure, Prometheus, QueryError, Span, escaped

_SECONDS, _STEP = 600, 60
_PORT_ERRORS = ("node_infiniband_symbol_error_total", "node_infiniband_port_errors_received_total")


def paces(
    settings: sections.Prometheus, inventory: Inventory, live: Sequence[Pace], now: datetime
) -> tuple[list[Pace], str]:
    """The live readings with each GPU's median clock and each port's errors; and why there are none, if so."""
    hosts, end = "|".join(map(inventory.pattern_of, dict.fromkeys(it.node for it in live))), int(now.timestamp())
    selector = f'{{instance=~"({escaped(hosts)})(:[0-9]+)?"}}'
    errors_query = " + ".join(f"increase({name}{selector}[{_SECONDS}s])" for name in _PORT_ERRORS)
    try:
        with client_of(settings, "prometheus") as client:
            server = Prometheus(client, time.monotonic() + settings.timeout)
            query = prometheus.gpu_query(hosts, settings.labels, [Measure.SM_CLOCK])
            gpus = prometheus.group_by_gpu(server.curves(query, Span(end - _SECONDS, end, _STEP)), {})
            ports = [(dict(labels), it) for labels, it in server.curves(errors_query, Span(end, end, _STEP)).items()]
    except (BadInput, QueryError) as error:
        return [], str(error)
    changes: dict[tuple[str, str | None], dict[str, float]] = {}
    for gpu in gpus:
        with contextlib.suppress(BadInput):
            clock = gpu.curves[Measure.SM_CLOCK].median(end - _SECONDS, end) or 0
            changes[inventory.resolve(gpu.host), gpu.pci] = {"speed": clock}
    for labels, curve in ports:
        with contextlib.suppress(BadInput):
            port = f"{labels.get('device')}/{labels.get('port')}"
            changes[inventory.resolve(labels["instance"]), port] = {"errors": curve.last}
    return [replace(it, **changes.get((it.node, it.part), {})) for it in live], ""  # type: ignore[arg-type]
