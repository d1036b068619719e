"""libnvidia-ml for a lab node. The real nvidia-ml-py calls it, with ctypes arguments."""

from __future__ import annotations

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

from . import disk
from .machine import AMPERE, MEMORY_BYTES, THERMAL_LIMIT, Gpu

_INVALID_ARGUMENT, _NOT_SUPPORTED, _NOT_FOUND, _GPU_IS_LOST, _MISMATCH, _NO_RESOURCES = 2, 3, 6, 15, 18, 23
_MEMORY_TEMPERATURE_FIELD, _NVLINK_CRC_FIELD, _RECOVERY_ACTION_FIELD = 82, 163, 230
_DRIVER_NOT_LOADED = 9
_UNSIGNED_LONG_LONG = 3
# NVML's profile numbers, and the ids and sizes behind them.
_INSTANCE_PROFILES = {0: (19, 1), 1: (14, 2), 2: (9, 4), 4: (0, 8)}
_COMPUTE_PROFILES = (0, 1, 2, 4)


def _give(*pairs: Any) -> None:
    """Set output parameters, given as alternating byref() arguments and values."""
    for reference, value in zip(pairs[::2], pairs[1::2]):
        reference._obj.value = value


def _on(method: Callable[..., int | None]) -> Callable[..., int]:
    """Wrap a call so that it receives the object behind its handle argument. Returning None means success."""

    @functools.wraps(method)
    def call(self: Library, handle: Any, *arguments: Any) -> int:
        return method(self, self.objects[ctypes.cast(handle, ctypes.c_void_p).value or 0], *arguments) or 0

    return call


def _reads(get: Callable[[Library, Gpu], object]) -> Callable[..., int]:
    """Build an NVML call that returns one number or string about a GPU."""

    def method(self: Library, gpu: Gpu, out: Any, size: Any = None) -> None:
        value = get(self, gpu)
        if isinstance(value, str):
            out.value = value.encode()
        else:
            _give(out, value)

    return _on(method)


class Library:
    def __init__(self) -> None:
        self.machine = disk.load(disk.own_folder())
        self.objects: list[Any] = [None]

    def _hand_out(self, target: Any, thing: object, slot: int = 0) -> None:
        self.objects.append(thing)
        ctypes.cast(target, ctypes.POINTER(ctypes.c_void_p))[slot] = len(self.objects) - 1

    def _save(self, gpu: Gpu) -> None:
        with disk.change(disk.own_folder()) as machine:
            machine.gpus[self.machine.gpus.index(gpu)] = gpu

    def nvmlInitWithFlags(self, flags: int) -> int:
        if self.machine.driver_hangs:
            time.sleep(3600)
        if "nvidia" not in self.machine.modules:
            return _DRIVER_NOT_LOADED
        return _MISMATCH if self.machine.driver_loaded != self.machine.driver_on_disk else 0

    def nvmlShutdown(self) -> int:
        return 0

    def nvmlDeviceGetCount_v2(self, out: Any) -> int:
        _give(out, len(self.machine.gpus))
        return 0

    def nvmlDeviceGetHandleByIndex_v2(self, index: Any, out: Any) -> int:
        self._hand_out(out, self.machine.gpus[index.value])
        return _GPU_IS_LOST if self.machine.gpus[index.value].lost else 0

    def nvmlDeviceGetHandleByUUID(self, uuid: Any, out: Any) -> int:
        uuids = [gpu.uuid.encode() for gpu in self.machine.gpus]
        if uuid.value not in uuids:
            return _NOT_FOUND
        return self.nvmlDeviceGetHandleByIndex_v2(ctypes.c_uint(uuids.index(uuid.value)), out)

    nvmlDeviceGetUUID = _reads(lambda self, gpu: gpu if isinstance(gpu, str) else gpu.uuid)
    nvmlDeviceGetName = _reads(lambda self, gpu: self.machine.model)
    nvmlDeviceGetSerial = _reads(lambda self, gpu: gpu.serial)
    nvmlDeviceGetMinorNumber = _reads(lambda self, gpu: gpu.minor)
    nvmlDeviceGetArchitecture = _reads(lambda self, gpu: self.machine.architecture)
    nvmlDeviceGetVirtualizationMode = _reads(lambda self, gpu: 0)
    nvmlDeviceGetPersistenceMode = _reads(lambda self, gpu: int(gpu.persistence))
    nvmlDeviceGetPowerManagementLimit = _reads(lambda self, gpu: gpu.power_limit * 1000)
    nvmlDeviceGetPowerManagementDefaultLimit = _reads(lambda self, gpu: Gpu.power_limit * 1000)
    nvmlDeviceGetMaxMigDeviceCount = _reads(lambda self, gpu: 7)
    nvmlDeviceGetBoardPartNumber = _reads(lambda self, gpu: "692-00000-0000-000")
    nvmlDeviceGetVbiosVersion = _reads(lambda self, gpu: "96.00.00.00.01")
    nvmlDeviceGetPowerUsage = _reads(lambda self, gpu: gpu.power_mw)
    nvmlDeviceGetCurrPcieLinkGeneration = _reads(lambda self, gpu: 5)
    nvmlDeviceGetCurrPcieLinkWidth = _reads(lambda self, gpu: gpu.link_width)
    nvmlDeviceGetCurrentClocksEventReasons = _reads(lambda self, gpu: gpu.clock_events)
    nvmlDeviceGetPcieReplayCounter = _reads(lambda self, gpu: gpu.pcie_replays)
    nvmlDeviceGetFanSpeed = _reads(lambda self, gpu: gpu.fan)

    @_on
    def nvmlDeviceGetTemperature(self, gpu: Gpu, sensor: Any, out: Any) -> None:
        _give(out, gpu.temperature)

    @_on
    def nvmlDeviceGetTemperatureThreshold(self, gpu: Gpu, kind: Any, out: Any) -> None:
        _give(out, THERMAL_LIMIT)

    @_on
    def nvmlDeviceGetClockInfo(self, gpu: Gpu, kind: Any, out: Any) -> None:
        _give(out, gpu.sm_clock)

    @_on
    def nvmlDeviceGetUtilizationRates(self, gpu: Gpu, out: Any) -> None:
        out._obj.gpu = gpu.utilisation

    @_on
    def nvmlDeviceGetMemoryInfo(self, gpu: Gpu, out: Any) -> None:
        out._obj.total, out._obj.used = MEMORY_BYTES, -(-MEMORY_BYTES * gpu.memory_in_use // 100)

    @_on
    def nvmlDeviceGetPowerManagementLimitConstraints(self, gpu: Gpu, lowest: Any, highest: Any) -> None:
        _give(lowest, 200_000, highest, Gpu.power_limit * 1000)

    @_on
    def nvmlDeviceGetPciInfo_v3(self, gpu: Gpu, out: Any) -> None:
        out._obj.busId = gpu.bus_id

    @_on
    def nvmlDeviceGetFieldValues(self, gpu: Gpu, count: Any, out: Any) -> None:
        for answer in out._obj:
            values = {
                _RECOVERY_ACTION_FIELD: gpu.recovery_action,
                _MEMORY_TEMPERATURE_FIELD: gpu.memory_temperature,
                _NVLINK_CRC_FIELD: 0 if answer.scopeId else gpu.nvlink_errors,
            }
            answer.nvmlReturn = 0 if answer.fieldId in values else _NOT_SUPPORTED
            answer.valueType, answer.value.ullVal = _UNSIGNED_LONG_LONG, values.get(answer.fieldId, 0)

    @_on
    def nvmlDeviceGetTotalEccErrors(self, gpu: Gpu, kind: Any, counter: Any, out: Any) -> None:
        _give(out, gpu.ecc_uncorrected if kind.value else gpu.ecc_corrected)

    @_on
    def nvmlDeviceGetRemappedRows(self, gpu: Gpu, corrected: Any, uncorrected: Any, pending: Any, failed: Any) -> int:
        _give(pending, gpu.remap_pending, failed, gpu.remap_failed)
        return _NOT_SUPPORTED if self.machine.architecture < AMPERE or gpu.mig_instances else 0

    @_on
    def nvmlDeviceGetRetiredPagesPendingStatus(self, gpu: Gpu, out: Any) -> int:
        _give(out, gpu.remap_pending)
        return _NOT_SUPPORTED if self.machine.architecture >= AMPERE else 0

    @_on
    def nvmlDeviceGetNvLinkState(self, gpu: Gpu, link: int, out: Any) -> int:
        _give(out, link < len(gpu.nvlinks) and not gpu.mig)
        return 0 if link < 18 else _INVALID_ARGUMENT

    @_on
    def nvmlDeviceGetNvLinkRemoteDeviceType(self, gpu: Gpu, link: int, out: Any) -> None:
        _give(out, 2 if gpu.nvlinks[link] == "switch" else 0)

    @_on
    def nvmlDeviceGetNvLinkRemotePciInfo_v2(self, gpu: Gpu, link: int, out: Any) -> None:
        out._obj.busId = f"0000{gpu.nvlinks[link].upper()}.0"

    @_on
    def nvmlDeviceGetGpuFabricInfoV(self, gpu: Gpu, out: Any) -> None:
        out._obj.state, out._obj.cliqueId = self.machine.fabric_state, self.machine.clique
        out._obj.clusterUuid[:] = bytes.fromhex(self.machine.cluster.replace("-", "")) or bytes(16)

    @_on
    def nvmlDeviceGetNumaNodeId(self, gpu: Gpu, out: Any) -> int:
        _give(out, 2 + 8 * gpu.minor)
        return 0 if self.machine.domain_trays else _NOT_SUPPORTED

    @_on
    def nvmlDeviceGetPlatformInfo(self, gpu: Gpu, out: Any) -> int:
        info, tray = out._obj, self.machine.tray
        info.chassisSerialNumber, info.moduleId = b"1820000000001", bytes([gpu.minor + 1])
        info.trayIndex, info.slotNumber = bytes([tray]), bytes([tray + 1])
        return 0 if self.machine.domain_trays else _NOT_SUPPORTED

    @_on
    def nvmlDeviceGetMigMode(self, gpu: Gpu, current: Any, pending: Any) -> int:
        _give(current, gpu.mig, pending, gpu.mig_pending)
        return _NOT_SUPPORTED if self.machine.architecture < AMPERE else 0

    @_on
    def nvmlDeviceSetMigMode(self, gpu: Gpu, mode: int, activation: Any) -> None:
        gpu.mig = gpu.mig_pending = bool(mode)
        self._save(gpu)

    @_on
    def nvmlDeviceGetMigDeviceHandleByIndex(self, gpu: Gpu, index: Any, out: Any) -> int:
        if index.value >= len(gpu.mig_uuids()):
            return _NOT_FOUND
        self._hand_out(out, gpu.mig_uuids()[index.value])
        return 0

    @_on
    def nvmlDeviceGetGpuInstanceProfileInfoV(self, gpu: Gpu, number: int, out: Any) -> int:
        if number not in _INSTANCE_PROFILES or not gpu.mig:
            return _NOT_SUPPORTED
        out._obj.id, size = _INSTANCE_PROFILES[number]
        out._obj.instanceCount = 8 // size
        return 0

    @_on
    def nvmlDeviceGetGpuInstances(self, gpu: Gpu, profile: int, handles: Any, count: Any) -> None:
        parts = [part for part in gpu.mig_instances if part["profile"] == profile]
        for slot, part in enumerate(parts):
            self._hand_out(handles, (gpu, part), slot)
        _give(count, len(parts))

    @_on
    def nvmlDeviceCreateGpuInstanceWithPlacement(self, gpu: Gpu, profile: int, placement: Any, out: Any) -> int:
        start, size = placement._obj.start, placement._obj.size
        if not gpu.mig or any(part["start"] == start for part in gpu.mig_instances):
            return _NO_RESOURCES
        gpu.mig_instances.append({"profile": profile, "start": start, "size": size, "compute": []})
        self._hand_out(out, (gpu, gpu.mig_instances[-1]))
        self._save(gpu)
        return 0

    @_on
    def nvmlGpuInstanceGetInfo(self, instance: Any, out: Any) -> None:
        out._obj.placement.start, out._obj.placement.size = instance[1]["start"], instance[1]["size"]

    @_on
    def nvmlGpuInstanceGetComputeInstanceProfileInfoV(self, instance: Any, number: int, engine: int, out: Any) -> int:
        out._obj.id, out._obj.instanceCount = number, 7
        return 0 if number in _COMPUTE_PROFILES else _NOT_SUPPORTED

    @_on
    def nvmlGpuInstanceGetComputeInstances(self, instance: Any, profile: int, handles: Any, count: Any) -> None:
        _give(count, instance[1]["compute"].count(profile))

    @_on
    def nvmlGpuInstanceCreateComputeInstance(self, instance: Any, profile: int, out: Any) -> None:
        instance[1]["compute"].append(profile)
        self._save(instance[0])
