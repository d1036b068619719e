"""Each GPU's state through NVML. Call this only inside a probe. One unreadable GPU or field never hides the others."""

from __future__ import annotations

import importlib
import re
from ctypes import byref, c_uint
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence, TypeVar
from uuid import UUID

from ...base import host
from ...evidence import pci
from ...model.snapshot import CLOCK_EVENTS, Ecc, Gpu, Mig, MigInstance, domain_name, location
from . import driver

T = TypeVar("T")
# The members of a field's value, by NVML's number for its type.
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_TRUE, _TWO_BITS, _FOUR_BITS = 1, 0b11, 0b1111


pynvml: Any


try:
    # The action plugin packs the controller's copy under this name, so the node needs no pip.
    from ansible.module_utils import pynvml as shipped
except ImportError:
    pynvml = importlib.import_module("pynvml")
else:
    pynvml = shipped


_ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_VGPU_ECC_NOT_SUPPORTED,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_DEPRECATED,
)


def start() -> None:
    driver.preload("libnvidia-ml.so.1")
    pynvml.nvmlInit()


def optional(call: Callable[..., T], *arguments: Any) -> T | None:
    """None where the GPU or its driver lacks the feature."""
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise


def numbered(call: Callable[..., T], *arguments: Any) -> T | None:
    """Like optional, for a link, profile or field number that this GPU or driver may not have."""
    try:
        return optional(call, *arguments)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_INVALID_ARGUMENT, pynvml.NVML_ERROR_NOT_FOUND):
            return None
        raise


def field(handle: Any, field_id: int) -> int | None:
    return next(iter(fields(handle, [(field_id, 0)])), None)


def fields(handle: Any, wanted: Sequence[tuple[int, int]]) -> list[int]:
    """The values that this GPU has, for pairs of a field and its scope."""
    answers = numbered(pynvml.nvmlDeviceGetFieldValues, handle, list(wanted)) if wanted else None
    values = (numbered(_value, answer) for answer in answers or ())
    return [value for value in values if value is not None]


def _value(answer: Any) -> int:
    # An unfilled value reads 0, which would pass for healthy.
    if answer.nvmlReturn != pynvml.NVML_SUCCESS:
        raise pynvml.NVMLError(answer.nvmlReturn)
    return int(getattr(answer.value, _MEMBERS[answer.valueType]))


def _counts(handle: Any, span: int) -> Ecc:
    """SRAM is the rest of the total, because each generation divides it up differently."""
    counts: list[int] = []
    for kind in (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED):
        total = pynvml.nvmlDeviceGetTotalEccErrors(handle, kind, span)
        dram = numbered(pynvml.nvmlDeviceGetMemoryErrorCounter, handle, kind, span, pynvml.NVML_MEMORY_LOCATION_DRAM)
        counts += [total, 0] if dram is None else [dram, max(total - dram, 0)]
    return Ecc(counts[0], counts[2], counts[1], counts[3])


def _sram_threshold_exceeded(handle: Any) -> bool:
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    pynvml.nvmlDeviceGetSramEccErrorStatus(handle, byref(status))
    return bool(status.bThresholdExceeded)


def _pages_retired(handle: Any) -> int | None:
    causes = fields(handle, [(pynvml.NVML_FI_DEV_RETIRED_SBE, 0), (pynvml.NVML_FI_DEV_RETIRED_DBE, 0)])
    return sum(causes) if causes else None


_MEMORY_READERS: dict[str, Callable[[Any], object]] = {
    "ecc_volatile": lambda gpu: _counts(gpu, pynvml.NVML_VOLATILE_ECC),
    "ecc_aggregate": lambda gpu: _counts(gpu, pynvml.NVML_AGGREGATE_ECC),
    "sram_threshold_exceeded": _sram_threshold_exceeded,
    "rows_remapped": lambda gpu: sum(pynvml.nvmlDeviceGetRemappedRows(gpu)[:2]),
    "banks_without_spares": lambda gpu: pynvml.nvmlDeviceGetRowRemapperHistogram(gpu).none,
    "remap_pending": lambda gpu: bool(pynvml.nvmlDeviceGetRemappedRows(gpu)[2]),
    "remap_failed": lambda gpu: bool(pynvml.nvmlDeviceGetRemappedRows(gpu)[3]),
    "pages_retired": _pages_retired,
    "retirement_pending": lambda gpu: bool(pynvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)),
    "repair_pending": lambda gpu: any(pynvml.nvmlDeviceGetRepairStatus(gpu)),
}
# Up to Hopper, and from Blackwell on. A GPU has one of the two sets.
_ERROR_FIELDS = (
    pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    pynvml.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    pynvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
)


def address(info: Any) -> str:
    return pci.address(info.busId) or str(info.busId)


def _active(handle: Any) -> list[int]:
    return [
        link for link in range(pynvml.NVML_NVLINK_MAX_LINKS) if numbered(pynvml.nvmlDeviceGetNvLinkState, handle, link)
    ]


def _far_end(handle: Any, link: int) -> str:
    if optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
        return "switch"
    remote = optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)
    return address(remote) if remote else "unknown"


def _errors(handle: Any) -> int | None:
    counts = fields(handle, [(field, link) for link in _active(handle) for field in _ERROR_FIELDS])
    return sum(counts) if counts else None


def _fabric(handle: Any) -> Any:
    """The newest form that the driver knows. The deprecated call is the only one before driver 550."""
    for newer in (pynvml.c_nvmlGpuFabricInfo_v3_t(), pynvml.c_nvmlGpuFabricInfo_v2_t()):
        if numbered(pynvml.nvmlDeviceGetGpuFabricInfoV, handle, byref(newer)) is not None:
            return newer
    older = pynvml.c_nvmlGpuFabricInfo_t()
    pynvml.nvmlDeviceGetGpuFabricInfo(handle, byref(older))
    return older


def _fabric_flag(handle: Any, shift: int, summary: int) -> bool | None:
    """Whether the mask has this flag, or the driver sums the fabric's health up as `summary`."""
    info = _fabric(handle)
    flag, said = getattr(info, "healthMask", 0) >> shift & _TWO_BITS, getattr(info, "healthSummary", 0)
    return bool(flag == _TRUE or said == summary) if flag or said else None


def _fabric_unhealthy(handle: Any) -> bool | None:
    mask = getattr(_fabric(handle), "healthMask", 0)
    configuration = mask >> pynvml.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION & _FOUR_BITS
    return configuration > pynvml.NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE or _fabric_flag(
        handle,
        pynvml.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY,
        pynvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY,
    )


def _domain(handle: Any) -> str | None:
    info = _fabric(handle)
    return domain_name(str(UUID(bytes=_raw(info, "clusterUuid"))), info.cliqueId)


def _location(handle: Any) -> str | None:
    info = pynvml.c_nvmlPlatformInfo_v2_t()
    pynvml.nvmlDeviceGetPlatformInfo(handle, byref(info))
    numbers = (ord(_raw(info, name)) for name in ("slotNumber", "trayIndex", "moduleId"))
    return location(_raw(info, "chassisSerialNumber").strip(b"\0").decode("ascii", "ignore"), *numbers)


def _raw(structure: Any, name: str) -> bytes:
    """A member's bytes. The bindings would cut them at a zero, and decode them as text."""
    member = getattr(type(structure), name)
    return bytes(structure)[member.offset : member.offset + member.size]


_LINK_READERS: dict[str, Callable[[Any], object]] = {
    "pcie_generation": pynvml.nvmlDeviceGetCurrPcieLinkGeneration,
    "pcie_width": pynvml.nvmlDeviceGetCurrPcieLinkWidth,
    "pcie_replays": pynvml.nvmlDeviceGetPcieReplayCounter,
    "nvlinks": lambda gpu: [_far_end(gpu, link) for link in _active(gpu)],
    "nvlink_errors": _errors,
    "fabric_state": lambda gpu: _fabric(gpu).state or None,
    "fabric_status": lambda gpu: _fabric(gpu).status,
    "fabric_unhealthy": _fabric_unhealthy,
    "fabric_degraded": lambda gpu: _fabric_flag(
        gpu,
        pynvml.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW,
        pynvml.NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY,
    ),
    "domain": _domain,
}


def temperature(handle: Any) -> int:
    """Falls back to the deprecated call, which is the only one before driver 565."""
    newer = optional(pynvml.nvmlDeviceGetTemperatureV, handle, pynvml.NVML_TEMPERATURE_GPU)
    return int(pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU) if newer is None else newer)


def sm_clock(handle: Any) -> int:
    return int(pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM))


def clock_events(handle: Any) -> list[str]:
    """The call was renamed in driver 535."""
    mask = optional(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
    mask = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle) if mask is None else mask
    return [name for name, bit in CLOCK_EVENTS.items() if mask & bit]


def _thermal_margin(handle: Any) -> int | None:
    margin: int | None = optional(pynvml.nvmlDeviceGetMarginTemperature, handle)
    if margin is not None:
        return margin
    limits = (pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    limit = next(filter(None, (numbered(pynvml.nvmlDeviceGetTemperatureThreshold, handle, it) for it in limits)), None)
    return limit - temperature(handle) if limit else None


def _memory_in_use(handle: Any) -> int | None:
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    return int(100 * memory.used // memory.total) if memory.total else None


_SENSOR_READERS: dict[str, Callable[[Any], object]] = {
    "temperature": temperature,
    # A GPU without this sensor may answer 0.
    "memory_temperature": lambda gpu: field(gpu, pynvml.NVML_FI_DEV_MEMORY_TEMP) or None,
    "thermal_margin": _thermal_margin,
    "fan": pynvml.nvmlDeviceGetFanSpeed,
    "utilisation": lambda gpu: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
    "memory_in_use": _memory_in_use,
    "power_mw": pynvml.nvmlDeviceGetPowerUsage,
    "power_limit_mw": pynvml.nvmlDeviceGetPowerManagementLimit,
    "default_power_limit_mw": pynvml.nvmlDeviceGetPowerManagementDefaultLimit,
    "min_power_limit_mw": lambda gpu: pynvml.nvmlDeviceGetPowerManagementLimitConstraints(gpu)[0],
    "sm_clock": sm_clock,
    "clock_events": clock_events,
}


def read_mig(handle: Any) -> Mig:
    current, pending = pynvml.nvmlDeviceGetMigMode(handle)
    layout = Mig(bool(current), bool(pending))
    if layout.enabled:
        layout.instances = sorted((found for _, found in _instances(handle)), key=lambda found: found.start)
        slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
        devices = (numbered(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots)
        layout.device_uuids = [pynvml.nvmlDeviceGetUUID(device) for device in devices if device]
    return layout


def restore_mig(uuid: str, wanted: Mig) -> Iterator[bool]:
    """Create what is missing and destroy nothing, so that it can be repeated after a kill.

    Yields False, and creates nothing, while a row remap is pending or has failed: MIG instances would hide that.
    """
    start()
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    if any((optional(pynvml.nvmlDeviceGetRemappedRows, handle) or ())[2:]):
        pynvml.nvmlShutdown()
        yield False
        return
    # From Hopper on, MIG mode is lost when the driver releases the GPU.
    if not pynvml.nvmlDeviceGetMigMode(handle)[0]:
        activation = pynvml.nvmlDeviceSetMigMode(handle, pynvml.NVML_DEVICE_MIG_ENABLE)
        if activation != pynvml.NVML_SUCCESS:
            raise pynvml.NVMLError(activation)
    present = {(found.profile, found.start): (instance, found) for instance, found in _instances(handle)}
    for part in wanted.instances:
        missing = list(part.compute_profiles)
        if (part.profile, part.start) in present:
            instance, found = present[part.profile, part.start]
            for profile in filter(missing.__contains__, found.compute_profiles):
                missing.remove(profile)
        else:
            placement = pynvml.c_nvmlGpuInstancePlacement_t(part.start, part.size)
            instance = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(handle, part.profile, byref(placement))
        for profile in missing:
            pynvml.nvmlGpuInstanceCreateComputeInstance(instance, profile)
    pynvml.nvmlShutdown()
    yield True


def _instances(handle: Any) -> Iterator[tuple[Any, MigInstance]]:
    for number in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT):
        profile: Any = numbered(pynvml.nvmlDeviceGetGpuInstanceProfileInfo, handle, number)
        for instance in _listed(pynvml.nvmlDeviceGetGpuInstances, handle, profile, pynvml.c_nvmlGpuInstance_t):
            placement = pynvml.nvmlGpuInstanceGetInfo(instance).placement
            yield (instance, MigInstance(profile.id, placement.start, placement.size, _compute_profiles(instance)))


def _compute_profiles(instance: Any) -> list[int]:
    found = []
    for number in range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT):
        shared = pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
        profile: Any = numbered(pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo, instance, number, shared)
        parts = _listed(pynvml.nvmlGpuInstanceGetComputeInstances, instance, profile, pynvml.c_nvmlComputeInstance_t)
        found += [profile.id for _ in parts]
    return found


def _listed(call: Callable[..., int], parent: Any, profile: Any, handle_type: Any) -> list[Any]:
    if profile is None:
        return []
    handles, count = (handle_type * profile.instanceCount)(), c_uint()
    call(parent, profile.id, handles, byref(count))
    return list(handles[: count.value])


@dataclass
class Library:
    version: str | None
    error: str | None = None
    mismatch: bool = False
    count: int = 0


def read_gpus() -> Iterator[Library | Gpu]:
    try:
        start()
    except pynvml.NVMLError as error:
        yield Library(_mapped_version(), str(error), error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
        return
    count = pynvml.nvmlDeviceGetCount()
    yield Library(_mapped_version(), count=count)
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpu = Gpu(address(pynvml.nvmlDeviceGetPciInfo(handle)), pynvml.nvmlDeviceGetUUID(handle), index)
        except pynvml.NVMLError:
            continue  # The shortfall against the count shows it.
        yield _fill(gpu, handle)
    pynvml.nvmlShutdown()


def _mapped_version() -> str | None:
    mapped = re.search(r"libnvidia-ml\.so\.(\d+\.[\d.]+)", host.read(Path("/proc/self/maps")) or "")
    return mapped[1] if mapped else None


def _fill(gpu: Gpu, handle: Any) -> Gpu:
    for name, reader in _READERS.items():
        try:
            setattr(gpu, name, optional(reader, handle))
        except pynvml.NVMLError as error:
            gpu.unread[name] = str(error)
            gpu.lost |= error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            gpu.needs_reset |= error.value == pynvml.NVML_ERROR_RESET_REQUIRED
    return gpu


def _architecture(handle: Any) -> int | None:
    architecture: int = pynvml.nvmlDeviceGetArchitecture(handle)
    return None if architecture == pynvml.NVML_DEVICE_ARCH_UNKNOWN else architecture


_READERS: dict[str, Callable[[Any], object]] = {
    "minor": pynvml.nvmlDeviceGetMinorNumber,
    "name": pynvml.nvmlDeviceGetName,
    "serial": pynvml.nvmlDeviceGetSerial,
    "location": _location,
    "is_coherent": lambda gpu: pynvml.nvmlDeviceGetNumaNodeId(gpu) >= 0,
    "part_number": pynvml.nvmlDeviceGetBoardPartNumber,
    "vbios": pynvml.nvmlDeviceGetVbiosVersion,
    "architecture": _architecture,
    "vgpu_guest": lambda gpu: pynvml.nvmlDeviceGetVirtualizationMode(gpu) == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU,
    "persistence": lambda gpu: bool(pynvml.nvmlDeviceGetPersistenceMode(gpu)),
    "mig": read_mig,
    "recovery_action": lambda gpu: field(gpu, pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION),
    **_MEMORY_READERS,
    **_SENSOR_READERS,
    **_LINK_READERS,
}
