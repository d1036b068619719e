"""Reads `nvidia-smi -q -x`, from driver 418 on: a saved report, or a live node's second opinion on NVML."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, fields
from typing import Callable, Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ...base import host
from ...base.probe import ProcessId
from ...evidence import pci
from ...model.snapshot import (
    CLOCK_EVENTS,
    FABRIC_COMPLETED,
    FABRIC_IN_PROGRESS,
    FABRIC_NOT_STARTED,
    Architecture,
    Ecc,
    Gpu,
    Mig,
    domain_name,
    location,
)
from . import driver

_OPENING, _CLOSING = "<nvidia_smi_log>", "</nvidia_smi_log>"
_MAX_GPUS = 256
_MAX_TAGS = 1_000_000
_NO_HANDLE = re.compile(r"Unable to determine the device handle for (?i:gpu) ?(?:\d+: )?([0-9A-Fa-f:]+\.\d)")
_WARNING = re.compile(r"^WARNING: (.{1,200})", re.MULTILINE)
_NUMBER = re.compile(r"(-?\d{1,20}(?:\.\d{1,6})?) ?(?:[A-Za-z%]+|bank\(s\))?")
_ABSENT = re.compile(r"|N/A|\[?Not Supported\]?|Requested functionality has been deprecated.*", re.IGNORECASE)
_FLAGS = {
    **dict.fromkeys(("yes", "enabled", "true", "active"), True),
    **dict.fromkeys(("no", "disabled", "false", "not active"), False),
}
_RECOVERY_ACTIONS = {
    "none": 0,
    **dict.fromkeys(("reset", "gpu reset", "gpu reset required"), 1),
    **dict.fromkeys(("reboot", "node reboot", "node reboot required"), 2),
    "drain p2p": 3,
    "drain and reset": 4,
    "recover imex domain": 5,
    "bus reset": 6,
    "system reboot": 7,
}
_FABRIC_STATES = {"not started": FABRIC_NOT_STARTED, "in progress": FABRIC_IN_PROGRESS, "completed": FABRIC_COMPLETED}
_NVML_ERROR_UNKNOWN = 999
_LINK = "pci/pci_gpu_link_info"
# These flags count if either NVML or nvidia-smi reports them.
_ALARMS = (
    *("remap_pending", "remap_failed", "retirement_pending", "repair_pending", "sram_threshold_exceeded"),
    *("recovery_action", "fabric_unhealthy"),
)
# nvidia-smi does not report the MIG layout, which a reset needs in order to restore it.
_NVML_ONLY = ("mig", "unread")


@dataclass
class Listing:
    gpus: list[Gpu] = field(default_factory=list)
    driver: str | None = None
    # How many GPUs the driver has. With -i, fewer are listed.
    attached: int = 0
    mismatch: bool = False
    warnings: list[str] = field(default_factory=list)


class _Unreadable(Exception):
    """The report has an error message in place of a value."""


def parse(text: str) -> Listing:
    """Raises ValueError unless the text is a complete report or nvidia-smi's own error message."""
    if text.count("<") > _MAX_TAGS:
        raise ValueError(f"it has more than {_MAX_TAGS:,} tags")
    before, opening, rest = text.partition(_OPENING)
    # Without the DOCTYPE, so that no entity can be defined.
    body, closing, after = rest.rpartition(_CLOSING)
    body = _without_processes(body)
    said = f"{before}{body}{after if closing else ''}"
    require_few(said, body.count("<gpu "))
    if not closing and (failure := failure_in(said)):
        return failure
    if not opening:
        raise ValueError("it is not the output of `nvidia-smi -q -x`")
    if not closing:
        raise ValueError(f"it is cut off before {_CLOSING}")
    if _OPENING in rest:
        raise ValueError("it holds several reports; give one at a time")
    try:
        root = ElementTree.fromstring(f"{_OPENING}{body}{_CLOSING}")
    except ElementTree.ParseError as error:
        raise ValueError(f"its XML is broken near line {error.position[0] + before.count(chr(10))}") from None
    return listing_of(root, said)


def require_few(said: str, gpus: int) -> None:
    if len(_lost(said)) + gpus > _MAX_GPUS:
        raise ValueError(f"it names more than {_MAX_GPUS} GPUs")


def failure_in(said: str) -> Listing | None:
    """What nvidia-smi's own error message shows, where it gave no report."""
    gpus = [Gpu(address, "", index, lost=True) for index, address in enumerate(_lost(said))]
    return Listing(gpus, mismatch=not gpus) if gpus or "Driver/library version mismatch" in said else None


def _lost(said: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(pci.address, _NO_HANDLE.findall(said)))))


def _without_processes(body: str) -> str:
    """Drops the process list, where nvidia-smi prints user-chosen names unescaped. We read nothing after it."""
    sections = (section.partition("<processes>") for section in body.split("<gpu "))
    return "<gpu ".join(kept + "</gpu>" * bool(cut) for kept, cut, _ in sections)


def listing_of(root: Element, said: str) -> Listing:
    """`said` is the whole output, which may have errors and warnings between the GPUs."""
    gpus = [_gpu(element, index) for index, element in enumerate(root.findall("gpu"))]
    listed = {gpu.pci for gpu in gpus}
    if len(listed) < len(gpus):
        raise ValueError("it lists one GPU twice")
    for address in _lost(said):
        if address not in listed:
            gpus.append(Gpu(address, "", len(gpus)))
        next(gpu for gpu in gpus if gpu.pci == address).lost = True
    if not gpus:
        raise ValueError("it lists no GPU")
    attached = root.findtext("attached_gpus", "").strip()
    count = int(attached[:4]) if attached.isdecimal() else len(gpus)
    return Listing(gpus, root.findtext("driver_version"), count, warnings=_WARNING.findall(said)[:8])


def _gpu(element: Element, index: int) -> Gpu:
    address = pci.address(element.get("id") or element.findtext("pci/pci_bus_id", "").strip())
    if not address:
        raise ValueError(f"GPU {index} in it has no PCI address")
    gpu = Gpu(address, element.findtext("uuid", "").strip(), index)
    for name, reader in _READERS.items():
        try:
            setattr(gpu, name, reader(element))
        except _Unreadable as error:
            gpu.unread[name] = str(error)
    gpu.lost = "GPU is lost" in gpu.unread.values()
    gpu.needs_reset = any("requires reset" in said.lower() for said in gpu.unread.values())
    if not element.findtext("temperature/gpu_temp"):
        gpu.unread.setdefault("temperature", "not in the report")
    return gpu


def _text(gpu: Element, *paths: str) -> str | None:
    """The first value found at these paths. An error message may replace a whole section."""
    for path in paths:
        element = gpu.find(path)
        section = gpu.find(path.partition("/")[0])
        text = (element if element is not None else section if section is not None else Element("")).text or ""
        text = text.strip()
        if _ABSENT.fullmatch(text):
            continue
        if element is None or text.strip("[]") in ("GPU is lost", "GPU requires reset", "Unknown Error"):
            raise _Unreadable(text.strip("[]")[:80])
        return text
    return None


def _number(gpu: Element, *paths: str, scale: int = 1) -> int | None:
    text = _text(gpu, *paths)
    match = _NUMBER.fullmatch(text or "")
    if text and not match:
        raise _Unreadable(text[:80])
    return round(float(match[1]) * scale) if match else None


def _choice(gpu: Element, choices: dict[str, int] | dict[str, bool], *paths: str) -> int | None:
    text = _text(gpu, *paths)
    if text and text.lower() not in choices:
        raise _Unreadable(text[:80])
    return choices[text.lower()] if text else None


def _flag(gpu: Element, *paths: str) -> bool | None:
    flags = [_choice(gpu, _FLAGS, path) for path in paths]
    return any(flags) if any(flag is not None for flag in flags) else None


def _sum(gpu: Element, *paths: str) -> int | None:
    numbers = [number for number in (_number(gpu, path) for path in paths) if number is not None]
    return sum(numbers) if numbers else None


def _watts(gpu: Element, *names: str) -> int | None:
    paths = (f"{section}/{name}" for section in ("gpu_power_readings", "power_readings") for name in names)
    return _number(gpu, *paths, scale=1000)


def _ecc(gpu: Element, span: str) -> Ecc | None:
    at = f"ecc_errors/{span}"
    if gpu.find(f"{at}/single_bit") is None:
        parts = [
            _sum(gpu, f"{at}/dram_correctable"),
            _sum(gpu, f"{at}/dram_uncorrectable"),
            _sum(gpu, f"{at}/sram_correctable"),
            _sum(gpu, *(f"{at}/sram_uncorrectable{kind}" for kind in ("", "_parity", "_secded"))),
        ]
    else:
        bits = ("single_bit", "double_bit")
        dram = [_number(gpu, f"{at}/{kind}/device_memory") for kind in bits]
        totals = [_number(gpu, f"{at}/{kind}/total") for kind in bits]
        parts = [*dram, *(total and max(total - (part or 0), 0) for total, part in zip(totals, dram))]
    return Ecc(*(part or 0 for part in parts)) if any(part is not None for part in parts) else None


def _recovery_action(gpu: Element) -> int | None:
    """Before driver 570 there were two flags."""
    action = _choice(gpu, _RECOVERY_ACTIONS, "gpu_recovery_action")
    if _flag(gpu, "gpu_reset_status/reset_required"):
        return action or _RECOVERY_ACTIONS["reset"]
    if _flag(gpu, "gpu_reset_status/drain_and_reset_recommended"):
        return action or _RECOVERY_ACTIONS["drain and reset"]
    return action


def _architecture(gpu: Element) -> int | None:
    return Architecture.__members__.get((_text(gpu, "product_architecture") or "").partition(" ")[0].upper())


def _mig(gpu: Element) -> Mig | None:
    current = _flag(gpu, "mig_mode/current_mig")
    return None if current is None else Mig(current, bool(_flag(gpu, "mig_mode/pending_mig")))


def _thermal_margin(gpu: Element) -> int | None:
    margin, now = _number(gpu, "temperature/gpu_temp_tlimit"), _number(gpu, "temperature/gpu_temp")
    limit = _number(gpu, "temperature/gpu_temp_max_gpu_threshold", "temperature/gpu_temp_slow_threshold")
    return limit - now if margin is None and limit and now is not None else margin


def _memory_in_use(gpu: Element) -> int | None:
    used, total = _number(gpu, "fb_memory_usage/used"), _number(gpu, "fb_memory_usage/total")
    return 100 * used // total if used is not None and total else None


def _clock_events(gpu: Element) -> list[str] | None:
    kinds = ("clocks_event_reason", "clocks_throttle_reason")
    states = {name: _flag(gpu, *(f"{kind}s/{kind}_{name}" for kind in kinds)) for name in CLOCK_EVENTS}
    return [name for name, active in states.items() if active] if set(states.values()) != {None} else None


def _is(gpu: Element, path: str, *bad: str) -> bool | None:
    text = _text(gpu, path)
    return text.lower() in bad if text else None


def _fabric_status(gpu: Element) -> int | None:
    succeeded = _is(gpu, "fabric/status", "success")
    return None if succeeded is None else 0 if succeeded else _NVML_ERROR_UNKNOWN


_READERS: dict[str, Callable[[Element], object]] = {
    "minor": lambda gpu: _number(gpu, "minor_number"),
    "name": lambda gpu: _text(gpu, "product_name"),
    "serial": lambda gpu: _text(gpu, "serial"),
    "location": lambda gpu: location(
        _text(gpu, "platformInfo/chassis_serial_number"),
        *(_number(gpu, f"platformInfo/{name}") for name in ("slot_number", "tray_index", "module_id")),
    ),
    "part_number": lambda gpu: _text(gpu, "board_part_number"),
    "vbios": lambda gpu: _text(gpu, "vbios_version"),
    "architecture": _architecture,
    "vgpu_guest": lambda gpu: _is(gpu, "gpu_virtualization_mode/virtualization_mode", "vgpu"),
    "persistence": lambda gpu: _flag(gpu, "persistence_mode"),
    "mig": _mig,
    "recovery_action": _recovery_action,
    "ecc_volatile": lambda gpu: _ecc(gpu, "volatile"),
    "ecc_aggregate": lambda gpu: _ecc(gpu, "aggregate"),
    "sram_threshold_exceeded": lambda gpu: _flag(gpu, "ecc_errors/aggregate/sram_threshold_exceeded"),
    "rows_remapped": lambda gpu: _sum(gpu, "remapped_rows/remapped_row_corr", "remapped_rows/remapped_row_unc"),
    "banks_without_spares": lambda gpu: _number(gpu, "remapped_rows/*/row_remapper_histogram_none"),
    "remap_pending": lambda gpu: _flag(gpu, "remapped_rows/remapped_row_pending"),
    "remap_failed": lambda gpu: _flag(gpu, "remapped_rows/remapped_row_failure"),
    "pages_retired": lambda gpu: _sum(
        gpu, *(f"retired_pages/{cause}_retirement/retired_count" for cause in ("multiple_single_bit", "double_bit"))
    ),
    "retirement_pending": lambda gpu: _flag(gpu, "retired_pages/pending_retirement", "retired_pages/pending_blacklist"),
    "repair_pending": lambda gpu: _flag(gpu, "ecc_errors/channel_repair_pending", "ecc_errors/tpc_repair_pending"),
    "memory_unrepairable": lambda gpu: _flag(gpu, "ecc_errors/unrepairable_memory"),
    "temperature": lambda gpu: _number(gpu, "temperature/gpu_temp"),
    "memory_temperature": lambda gpu: _number(gpu, "temperature/memory_temp") or None,
    "thermal_margin": _thermal_margin,
    "fan": lambda gpu: _number(gpu, "fan_speed"),
    "utilisation": lambda gpu: _number(gpu, "utilization/gpu_util"),
    "memory_in_use": _memory_in_use,
    "power_mw": lambda gpu: _watts(gpu, "power_draw", "average_power_draw", "instant_power_draw"),
    "power_limit_mw": lambda gpu: _watts(gpu, "requested_power_limit", "current_power_limit", "power_limit"),
    "default_power_limit_mw": lambda gpu: _watts(gpu, "default_power_limit"),
    "min_power_limit_mw": lambda gpu: _watts(gpu, "min_power_limit"),
    "sm_clock": lambda gpu: _number(gpu, "clocks/sm_clock"),
    "clock_events": _clock_events,
    "pcie_generation": lambda gpu: _number(gpu, f"{_LINK}/pcie_gen/current_link_gen"),
    "pcie_width": lambda gpu: _number(gpu, f"{_LINK}/link_widths/current_link_width"),
    "pcie_replays": lambda gpu: _number(gpu, "pci/replay_counter"),
    "fabric_state": lambda gpu: _choice(gpu, _FABRIC_STATES, "fabric/state"),
    "fabric_status": _fabric_status,
    "domain": lambda gpu: domain_name(_text(gpu, "fabric/clusterUuid") or "", _number(gpu, "fabric/cliqueId")),
    "fabric_unhealthy": lambda gpu: (
        _is(gpu, "fabric/health/summary", "unhealthy")
        or _is(gpu, "fabric/health/incorrect_configuration", "none") is False
        or _flag(gpu, "fabric/health/route_unhealthy")
    ),
    "fabric_degraded": lambda gpu: (
        _is(gpu, "fabric/health/summary", "limited capacity") or _is(gpu, "fabric/health/bandwidth", "degraded")
    ),
}


def read(timeout: float) -> Iterator[Listing | ProcessId]:
    """Yields the listing, or nvidia-smi's process id if it is stuck in the driver."""
    command = driver.run(["nvidia-smi", "-q", "-x"], timeout)
    if command.status is None:
        process = ProcessId.of(command.pid)
        if host.poll(process.is_running, lambda running: not running, 1):
            yield process
        raise OSError(command.complaint)
    try:
        yield parse(command.output)
    except ValueError as error:
        raise OSError(str(error) if command.ok else command.complaint) from error


def complete(gpu: Gpu, second: Gpu) -> None:
    """Fills in the fields that NVML could not read, and any alarm that only nvidia-smi reports."""
    for name in (it.name for it in fields(Gpu) if it.name not in _NVML_ONLY):
        value = getattr(second, name)
        if value is not None and (getattr(gpu, name) is None or (name in _ALARMS and value and not getattr(gpu, name))):
            setattr(gpu, name, value)
            gpu.unread.pop(name, None)
