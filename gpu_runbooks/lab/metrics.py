"""Simulates dcgm-exporter with the shipped counters file, on one port for each lab node."""

from __future__ import annotations

import csv
import functools
import json
import selectors
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..errors import BadInput
from ..inventory.ansible import COLLECTION
from .fleet import Lab
from .standins import disk
from .standins.machine import AMPERE, DCGM, EXPORTER, HOPPER, Gpu, Machine

COUNTERS_FILE = COLLECTION / "roles/dcgm_exporter/files/counters.csv"
_XID_WINDOW = 300
_MEMORY_MIB = 81_000
_FABRIC_ABSENT, _FABRIC_IN_PROGRESS, _FABRIC_JOINED = 0, 2, 3
_XID_MESSAGES = {
    13: "Graphics Engine Exception",
    63: "ECC page retirement or row remapping recording event",
    64: "ECC page retirement or row remapper recording failure",
    79: "GPU has fallen off the bus",
    119: "GSP RPC Timeout",
}
_MIG_PROFILES = {19: "1g.10gb", 14: "2g.20gb", 9: "3g.40gb", 0: "7g.80gb"}
Labels = dict[str, str]
_LOOPBACK = "127.0.0.1"
_LAST_PORT = 65535


class HostLabel(StrEnum):
    OLD = "Hostname"
    NEW = "hostname"


class Field(NamedTuple):
    name: str
    kind: str
    help: str


class Sample(NamedTuple):
    name: str
    labels: Labels
    value: float

    @property
    def series(self) -> str:
        return self.name + "{" + ",".join(f'{name}="{text}"' for name, text in self.labels.items()) + "}"


@functools.cache
def fields() -> dict[str, Field]:
    lines = (line for line in COUNTERS_FILE.read_text().splitlines() if line and not line.startswith("#"))
    return {row[0]: Field(*row) for row in csv.reader(lines, skipinitialspace=True)}


def answers(machine: Machine) -> bool:
    return machine.reachable and machine.runs(EXPORTER) and machine.runs(DCGM) and not machine.driver_hangs


def samples(machine: Machine, now: float, host_label: str = HostLabel.OLD) -> Iterator[Sample]:
    """Yield the node's samples at `now`, which may be in the past. This moves its rising counters to that time."""
    for index, gpu in enumerate(machine.gpus):
        gpu.count_up_to(now)
        found = [*_xids(gpu, now), *(() if gpu.lost else _readings(machine, gpu, now))]
        for entity in _entities(machine, index, host_label):
            yield from (it._replace(labels=entity | it.labels) for it in found if it.name in fields())


def exposition(machine: Machine, now: float, host_label: str = HostLabel.OLD) -> str:
    lines: dict[str, list[str]] = {}
    for sample in samples(machine, now, host_label):
        name, kind, meaning = fields()[sample.name]
        family = lines.setdefault(name, [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"])
        family.append(f"{sample.series} {sample.value}")
    return "".join(f"{line}\n" for family in lines.values() for line in family)


def _entities(machine: Machine, index: int, host_label: str) -> Iterator[Labels]:
    """Repeat a GPU's series for each of its MIG instances and for each job on it, as the exporter does."""
    gpu = machine.gpus[index]
    identity = {
        "gpu": str(index),
        "UUID": gpu.uuid,
        "pci_bus_id": gpu.bus_id,
        "device": f"nvidia{index}",
        "modelName": machine.model,
    }
    host = {str(host_label): machine.name, "DCGM_FI_DRIVER_VERSION": machine.driver_loaded}
    instances = [
        {"GPU_I_PROFILE": _MIG_PROFILES[part["profile"]], "GPU_I_ID": str(number)}
        for number, part in enumerate(gpu.mig_instances, 1)
    ]
    jobs = [{"hpc_job": str(it.job)} for it in machine.processes if it.job and gpu.minor in it.minors]
    return (identity | instance | host | job for instance in instances or [{}] for job in jobs or [{}])


def _xids(gpu: Gpu, now: float) -> Iterator[Sample]:
    """Report Xids even for a lost GPU, because DCGM receives them as events instead of polling."""
    seen = [(moment, code) for moment, code in gpu.xids if moment <= now]
    last = seen[-1][1] if seen else 0
    message = _XID_MESSAGES.get(last, "Unknown Error") if last else "No Error"
    yield Sample("DCGM_FI_DEV_XID_ERRORS", {"err_code": str(last), "err_msg": message}, last)
    window = {"window_size_in_ms": str(_XID_WINDOW * 1000)}
    recent = Counter(code for moment, code in seen if now - moment < _XID_WINDOW)
    for labels, count in [(window | {"xid": str(code)}, count) for code, count in recent.items()] or [(window, 0)]:
        yield Sample("DCGM_EXP_XID_ERRORS_COUNT", labels, count)


def _readings(machine: Machine, gpu: Gpu, now: float) -> Iterator[Sample]:
    """Read a GPU's fields. The exporter leaves out those that the GPU does not support."""
    work, used = gpu.utilisation / 100, _MEMORY_MIB * gpu.memory_in_use // 100
    values: dict[str, float] = {
        "DEV_FB_USED": used,
        "DEV_FB_FREE": _MEMORY_MIB - used,
        "PROF_GR_ENGINE_ACTIVE": work,
        "PROF_PIPE_TENSOR_ACTIVE": work / 2,
        "PROF_DRAM_ACTIVE": work / 4,
        "DEV_GPU_TEMP": gpu.temperature,
        "DEV_MEMORY_TEMP": gpu.memory_temperature,
        "DEV_POWER_USAGE": gpu.power_mw / 1000,
        "DEV_POWER_MGMT_LIMIT": gpu.power_limit,
        # Assume idle power throughout, so that the counter never falls.
        "DEV_TOTAL_ENERGY_CONSUMPTION": int(now * 70_000),
        "DEV_SM_CLOCK": gpu.sm_clock,
        "DEV_MEM_CLOCK": 2619,
        "DEV_CLOCKS_EVENT_REASONS": gpu.clock_events,
        **dict.fromkeys(("DEV_ECC_SBE_VOL_TOTAL", "DEV_ECC_SBE_AGG_TOTAL"), gpu.ecc_corrected),
        **dict.fromkeys(("DEV_ECC_DBE_VOL_TOTAL", "DEV_ECC_DBE_AGG_TOTAL"), gpu.ecc_uncorrected),
        "DEV_PCIE_REPLAY_COUNTER": gpu.pcie_replays,
        "DEV_PCIE_LINK_GEN": 5,
        "DEV_PCIE_LINK_WIDTH": gpu.link_width,
        "PROF_PCIE_TX_BYTES": gpu.utilisation * 10**7,
        "PROF_PCIE_RX_BYTES": gpu.utilisation * 4 * 10**7,
        "DEV_NVLINK_BANDWIDTH_TOTAL": gpu.utilisation * 50 * len(gpu.nvlinks),
        "DEV_FABRIC_MANAGER_STATUS": _fabric_status(machine),
    }
    if not gpu.mig:
        values |= {"DEV_GPU_UTIL": gpu.utilisation, "DEV_MEM_COPY_UTIL": gpu.utilisation // 3}
    if machine.architecture < HOPPER:
        values |= {f"DEV_NVLINK_{kind}_ERROR_COUNT_TOTAL": 0 for kind in ("CRC_DATA", "REPLAY", "RECOVERY")}
        values["DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"] = gpu.nvlink_errors
    else:
        values |= {f"DEV_NVLINK_ERROR_DL_{kind}": 0 for kind in ("REPLAY", "RECOVERY")}
        values["DEV_NVLINK_ERROR_DL_CRC"] = gpu.nvlink_errors
    if machine.architecture < AMPERE:
        values |= {"DEV_RETIRED_SBE": 0, "DEV_RETIRED_DBE": 0, "DEV_RETIRED_PENDING": int(gpu.remap_pending)}
    elif not gpu.mig_instances:
        values |= {"DEV_CORRECTABLE_REMAPPED_ROWS": 0, "DEV_UNCORRECTABLE_REMAPPED_ROWS": 0}
        values |= {"DEV_ROW_REMAP_PENDING": int(gpu.remap_pending), "DEV_ROW_REMAP_FAILURE": int(gpu.remap_failed)}
    return (Sample(f"DCGM_FI_{name}", {}, value) for name, value in values.items())


def _fabric_status(machine: Machine) -> int:
    if machine.architecture < HOPPER or not machine.switches:
        return _FABRIC_ABSENT
    return _FABRIC_JOINED if machine.fabric_is_up else _FABRIC_IN_PROGRESS


class _Exporter(ThreadingHTTPServer):
    def __init__(self, port: int, folder: Path, host_label: str, collect_interval: float) -> None:
        super().__init__((_LOOPBACK, port), _Scrape)
        self.folder, self.host_label, self.collect_interval = folder, host_label, collect_interval
        self.collect()

    def collect(self) -> None:
        self.collected, self.collected_at = disk.load(self.folder), time.time()

    def page(self) -> str | None:
        if not self.collect_interval:
            self.collect()
        if not answers(disk.load(self.folder)):
            return None
        return exposition(self.collected, self.collected_at, self.host_label)


class _Scrape(BaseHTTPRequestHandler):
    server: _Exporter

    def do_GET(self) -> None:
        page = self.server.page()
        if page is None:
            return  # Hang up: on loopback, that is the closest match to a dead node.
        if urlsplit(self.path).path != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, "The metrics are at /metrics")
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_: object) -> None:
        """Log nothing, because a line for each scrape would bury the list of nodes."""


@contextmanager
def serving(
    lab: Lab, port: int = 0, host_label: str = HostLabel.OLD, collect_interval: float = 0
) -> Iterator[dict[str, str]]:
    """Serve metrics and yield each node's address. A collect interval makes readings as stale as a real exporter's."""
    names = lab.names
    if not 0 <= port <= _LAST_PORT + 1 - len(names):
        raise BadInput(f"--port must be 0 to {_LAST_PORT + 1 - len(names)}, since each node takes one")
    with ExitStack() as stack:
        exporters = []
        for offset, name in enumerate(names):
            own = port and port + offset
            try:
                exporter = _Exporter(own, lab.folder / "nodes" / name, host_label, collect_interval)
            except OSError as error:
                raise BadInput(f"{name}'s metrics cannot be served on port {own}: {error.strerror}") from None
            exporters.append(stack.enter_context(exporter))
        addresses = {it.folder.name: f"{_LOOPBACK}:{it.server_port}" for it in exporters}
        targets = [{"targets": [address], "labels": {"instance": name}} for name, address in addresses.items()]
        lab.targets.write_text(json.dumps(targets, indent=2))
        stop = threading.Event()
        thread = threading.Thread(target=_serve, args=(exporters, stop), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield addresses


def _serve(exporters: Sequence[_Exporter], stop: threading.Event) -> None:
    with selectors.DefaultSelector() as selector:
        for exporter in exporters:
            selector.register(exporter, selectors.EVENT_READ, exporter)
        while not stop.is_set():
            for ready, _ in selector.select(0.1):
                ready.data.handle_request()
            for exporter in exporters:
                if 0 < exporter.collect_interval <= time.time() - exporter.collected_at:
                    exporter.collect()
