"""What the product's readers would find on a lab node, without the files, libraries and forks that they go through."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ansible_collections.gpu.runbooks.plugins.module_utils.components import disks, infiniband, memory, mounts, pcie
from ansible_collections.gpu.runbooks.plugins.module_utils.components import kernel as kernel_component
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import driver, nvml, smi, stress
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import holders, kernel_log, pci
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs import ras
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Level, Trial
from ansible_collections.gpu.runbooks.plugins.module_utils.model.log_format import LogFormat
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import (
    BusDevice,
    Driver,
    Ecc,
    Gpu,
    Holder,
    KernelLog,
    domain_name,
)
from gpu_runbooks.lab.standins import machine as lab
from gpu_runbooks.lab.standins.machine import Machine

from .kernel import Kernel


def readers(own: Callable[[], Machine], kernel: Kernel) -> list[tuple[object, str, Callable[..., Any]]]:
    """Each reader's module and name, and what replaces it."""

    def load_test(gpus: Sequence[Gpu], level: Level, timeout: float) -> list[Trial]:
        kernel.sleep(level.load_seconds)
        return [_trial(gpu) for gpu in own().gpus if gpu.pci in {it.pci for it in gpus}]

    return [
        (nvml, "read_gpus", lambda: _nvml(own())),
        (smi, "read", lambda _: []),
        (driver, "read", lambda _: [_driver(own())]),
        (driver, "find_root", lambda: None),
        (pci, "scan", lambda: _bus(own())),
        (holders, "scan", lambda _: _holders(own())),
        (kernel_log, "read_ring", lambda formats=(): [_log(own(), formats)]),
        (kernel_log, "read_journal", lambda formats=(): []),
        (infiniband.Infiniband, "collect", lambda *_: _ports(own())),
        (disks.Disks, "collect", lambda *_: _drives(own())),
        (kernel_component.Kernel, "collect", lambda *_: _crashes(own())),
        (mounts, "read", lambda settings, probed=True, only=(): _mounts(own(), only)),
        (pcie.Pcie, "collect", lambda *_: []),
        (memory.Memory, "collect", lambda *_: [memory.Host(2015, 112)]),
        (ras, "ask", lambda _: ""),
        (stress, "run", load_test),
    ]


def _nvml(machine: Machine) -> Iterator[nvml.Library | Gpu]:
    if "nvidia" not in machine.modules:
        yield nvml.Library(None, "Driver Not Loaded")
    elif machine.driver_loaded != machine.driver_on_disk:
        yield nvml.Library(None, "RM has detected an NVML/RM version mismatch.", mismatch=True)
    else:
        yield nvml.Library(None, count=len(machine.gpus))
        yield from (_gpu(machine, gpu, index) for index, gpu in enumerate(machine.gpus) if not gpu.lost)


def _gpu(machine: Machine, gpu: lab.Gpu, index: int) -> Gpu:
    return Gpu(
        gpu.pci,
        gpu.uuid,
        index,
        gpu.minor,
        machine.model,
        gpu.serial,
        architecture=machine.architecture,
        persistence=gpu.persistence,
        recovery_action=gpu.recovery_action,
        ecc_volatile=Ecc(gpu.ecc_corrected, gpu.ecc_uncorrected),
        remap_pending=gpu.remap_pending,
        remap_failed=gpu.remap_failed,
        temperature=gpu.temperature,
        thermal_margin=lab.THERMAL_LIMIT - gpu.temperature,
        fan=gpu.fan,
        utilisation=gpu.utilisation,
        sm_clock=gpu.sm_clock,
        power_limit_mw=gpu.power_limit * 1000,
        default_power_limit_mw=lab.Gpu.power_limit * 1000,
        nvlinks=list(gpu.nvlinks),
        fabric_state=machine.fabric_state or None,
        fabric_status=0,
        domain=domain_name(machine.cluster, machine.clique),
    )


def _driver(machine: Machine) -> Driver:
    return Driver(machine.driver_loaded, machine.driver_on_disk, modules=list(machine.modules))


def _bus(machine: Machine) -> list[BusDevice]:
    gpus = [BusDevice(gpu.pci, False, "nvidia", None if gpu.lost else gpu.link_width) for gpu in machine.gpus]
    bridges = [BusDevice("0000:05:00", True, "mlx5_core", None)] * bool(machine.bridge_ports)
    return gpus + bridges + [BusDevice(switch, True, "nvidia-nvswitch", 2) for switch in machine.switches]


def _holders(machine: Machine) -> Iterator[Holder]:
    for it in machine.holders:
        unit = it.cgroup.rpartition("/")[2].removesuffix(".service") if it.cgroup.endswith(".service") else None
        if it.minors or it.devices:
            yield Holder(it.pid, it.name, it.uid, unit, sorted(it.minors), it.job and str(it.job))


def _log(machine: Machine, formats: Sequence[LogFormat]) -> KernelLog:
    whole = " ".join(text for _, text in machine.kernel_log)
    messages = (kernel_log.Message(*line) for line in machine.kernel_log)
    return kernel_log.fold(messages, [it for it in formats if it.keyword in whole])


def _ports(machine: Machine) -> Iterator[infiniband.Port]:
    for card, state in machine.infiniband.items():
        yield infiniband.Port(f"{card}/1", state, None, machine.port_downs.get(card, 0), machine.slot_of(card))


def _drives(machine: Machine) -> list[disks.Disk]:
    present = ((name, serial) for name, serial in machine.drives.items() if serial)
    return [
        disks.Disk(disks.DRIVE, name, "live", it, warning=4 * (name in machine.worn_drives)) for name, it in present
    ]


def _crashes(machine: Machine) -> list[kernel_component.Crash]:
    return [kernel_component.Crash("/var/crash", int(at)) for at in machine.crashed_at]


def _mounts(machine: Machine, only: Sequence[str]) -> list[mounts.Mount]:
    states = ((point, mounts.OK if state == "ok" else mounts.HUNG) for point, state in machine.mounts.items())
    return [mounts.Mount(point, f"files01:{point}", state) for point, state in states if not only or point in only]


def _trial(gpu: lab.Gpu) -> Trial:
    failure = "the launch failed" if gpu.wedged or gpu.lost else None
    return Trial(gpu.pci, failure, rounds=8, tested_bytes=1, total_bytes=1, memory_speed=gpu.memory_speed)
