"""nvidia-smi, dcgmi of DCGM 4 and all_reduce_perf of nccl-tests 2.19, with the refusals of the real ones."""

from __future__ import annotations

import json
from typing import Any

from .machine import AMPERE, DCGM, FABRIC_MANAGER, GSP_TIMEOUT, HOPPER, IMEX, Gpu, Machine, Refusal

# Each test's category, and the level from which it runs.
_TESTS = {
    "software": ("Deployment", 1),
    "memory": ("Hardware", 2),
    "pcie": ("Integration", 2),
    "diagnostic": ("Hardware", 3),
}
_DIAGNOSTIC_FAILED = 226
_SIZES = (1 << 28, 1 << 29, 1 << 30)
# In GB/s.
_PER_NVLINK, _OVER_PCIE = 25.0, 20.0
_WRONG_VALUES, _NCCL_ERROR = 1, 3


def nvidia_smi(machine: Machine, arguments: list[str]) -> str:
    if machine.driver_loaded != machine.driver_on_disk:
        raise Refusal(18, "Failed to initialize NVML: Driver/library version mismatch")
    if arguments[0] == "-q":
        return _xml_report(machine)
    resets = not {"-r", "--gpu-reset"}.isdisjoint(arguments)
    rest = [argument for argument in arguments if argument not in ("-r", "--gpu-reset")]
    options = dict(zip(rest[::2], rest[1::2], strict=False))
    gpus = [_find(machine, name) for name in options["-i"].split(",")] if "-i" in options else machine.gpus
    if any(gpu.lost for gpu in gpus):
        raise Refusal(15, "Unable to determine the device handle for the GPU: GPU is lost.")
    if resets:
        return _reset(machine, gpus, whole_fabric="-i" not in options)
    if options.keys().isdisjoint(("-pm", "-pl")):
        raise Refusal(2, "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")
    for gpu in gpus:
        gpu.persistence = bool(int(options.get("-pm", gpu.persistence)))
        limit = int(options.get("-pl", gpu.power_limit))
        # Restoring a limit that a repair has just cleared does not count as a new power cap.
        machine.actions += ["power_cap"] * (limit < min(gpu.power_limit, gpu.last_limit))
        gpu.power_limit = limit
        gpu.last_limit = limit if "-pl" in options else gpu.last_limit
    return "All done.\n"


def _find(machine: Machine, name: str) -> Gpu:
    for index, gpu in enumerate(machine.gpus):
        if name in (gpu.uuid, str(index)):
            return gpu
    raise Refusal(6, "No devices were found")


def _reset(machine: Machine, gpus: list[Gpu], whole_fabric: bool) -> str:
    if not machine.can_reset and machine.instance_id:
        raise Refusal(255, f"Error encountered during GPU reset of {gpus[0].bus_id}: Unknown Error")
    if not machine.can_reset:
        raise Refusal(3, f"The following GPUs could not be reset:\n  GPU {gpus[0].bus_id}: Not Supported")
    _require_peers(machine, gpus, whole_fabric)
    # Fabric Manager helps to reset one GPU, but blocks a reset of the whole fabric.
    holders = [holder for holder in machine.holders if whole_fabric or FABRIC_MANAGER not in holder.cgroup]
    is_blocked = "nvidia_drm" in machine.modules or (whole_fabric and machine.runs(FABRIC_MANAGER))
    for gpu in gpus:
        if gpu.persistence or is_blocked or any(gpu.minor in held.minors for held in holders):
            raise Refusal(255, f"The following GPUs could not be reset:\n  GPU {gpu.bus_id}: In use by another client")
    for gpu in gpus:
        _clear(machine, gpu)
    machine.switch_failed &= not whole_fabric
    machine.actions.append("reset")
    return "".join(f"GPU {gpu.bus_id} was successfully reset.\n" for gpu in gpus) + "All done.\n"


def _require_peers(machine: Machine, gpus: list[Gpu], whole_fabric: bool) -> None:
    alone = machine.architecture >= HOPPER or (machine.architecture >= AMPERE and machine.fabric_is_up)
    peers = {peer for gpu in gpus for peer in gpu.nvlinks} - {gpu.pci for gpu in gpus}
    if peers and not (alone or whole_fabric):
        raise Refusal(255, f"These NVLink peers must be included in the reset: {', '.join(sorted(peers))}")


def _clear(machine: Machine, gpu: Gpu) -> None:
    machine.log_xid(gpu, 45, "pid='<unknown>', name=<unknown>, Ch 00000000")
    # Before Ampere, only the loading of the driver retires a page.
    still_pending = gpu.remap_pending and machine.architecture < AMPERE
    gpu.start_afresh(machine.architecture)
    gpu.remap_pending = still_pending
    if gpu.incurable:
        machine.log_xid(gpu, 119, GSP_TIMEOUT)


def _xml_report(machine: Machine) -> str:
    lost = (
        f"Unable to determine the device handle for GPU{gpu.pci}.0: Unknown Error\n" for gpu in machine.gpus if gpu.lost
    )
    gpus = "".join(_gpu(machine, gpu) for gpu in machine.gpus if not gpu.lost)
    head = _elements(driver_version=machine.driver_loaded, attached_gpus=len(machine.gpus))
    return f'{"".join(lost)}<?xml version="1.0" ?>\n<nvidia_smi_log>\n{head}{gpus}</nvidia_smi_log>\n'


def _gpu(machine: Machine, gpu: Gpu) -> str:
    rows = _elements(remapped_row_pending=gpu.remap_pending, remapped_row_failure=gpu.remap_failed)
    volatile = _elements(dram_correctable=gpu.ecc_corrected, dram_uncorrectable=gpu.ecc_uncorrected)
    fields = _elements(
        product_name=machine.model,
        serial=gpu.serial,
        uuid=gpu.uuid,
        ecc_errors=_elements(volatile=volatile, unrepairable_memory=gpu.memory_unrepairable),
        remapped_rows=rows if machine.architecture >= AMPERE else "N/A",
        temperature=_elements(gpu_temp=f"{gpu.temperature} C"),
    )
    return f'<gpu id="{gpu.bus_id}">\n{fields}</gpu>\n'


def _elements(**values: object) -> str:
    texts = {tag: ("No", "Yes")[value] if isinstance(value, bool) else value for tag, value in values.items()}
    return "".join(f"<{tag}>{text}</{tag}>\n" for tag, text in texts.items())


def imex_ctl(machine: Machine, arguments: list[str]) -> str:
    if not machine.runs(IMEX):
        raise Refusal(1, "Failed to connect to the IMEX daemon.")
    if "-q" in arguments:
        return f"{machine.imex_state}\n"
    nodes = {str(at): {"status": "READY", "host": f"10.0.0.{at + 1}"} for at in range(machine.domain_trays)}
    return json.dumps({"nodes": nodes, "status": "UP"})


def dcgmi(machine: Machine, arguments: list[str]) -> str:
    if not machine.runs(DCGM):
        raise Refusal(255, "Error: Unable to connect to host engine. Host engine connection invalid/disconnected.")
    gpus = {number: gpu for number, gpu in enumerate(machine.gpus) if not gpu.lost}
    if arguments[0] == "discovery":
        return "".join(
            f"| {number:<6} | Name: {machine.model} |\n|        | PCI Bus ID: {gpu.bus_id} |\n"
            for number, gpu in gpus.items()
        )
    if arguments[:2] == ["group", "-c"]:
        return f'Successfully created group "{arguments[2]}" with a group ID of 2\n'
    if arguments[0] == "diag":
        return _diagnostic(machine, gpus, int(arguments[2]))
    return _health(gpus) if "-c" in arguments else "Done.\n"


def _health(gpus: dict[int, Gpu]) -> str:
    memory = {"Memory system": {"value": "Warning", "overflow": ["A row remap is pending."]}}
    sick = {
        number: {"value": "Warning", "children": {"Errors": {"children": memory}}}
        for number, gpu in gpus.items()
        if gpu.remap_pending
    }
    body = {
        "Overall Health": {"value": "Warning" if sick else "Healthy"},
        **({"GPU": {"children": sick}} if sick else {}),
    }
    return json.dumps({"body": body, "header": ["Health Monitor Report"]})


def _diagnostic(machine: Machine, gpus: dict[int, Gpu], level: int) -> str:
    categories = [
        {"category": category, "tests": [{"name": test, "results": [_result(test, *it) for it in gpus.items()]}]}
        for test, (category, lowest) in _TESTS.items()
        if lowest <= level
    ]
    report = json.dumps({"DCGM Diagnostic": {"test_categories": categories}})
    if '"Fail"' in report:
        raise Refusal(_DIAGNOSTIC_FAILED, report)
    return report


def _result(test: str, number: int, gpu: Gpu) -> dict[str, Any]:
    errors = {"software": 80 if gpu.remap_failed else 0 if gpu.persistence else 29, **gpu.dcgm_errors}
    code = errors.get(test, 0)
    # A test that is disabled is skipped, not failed.
    status = "Skip" if code == 48 else "Fail" if code else "Pass"
    warnings = [{"error_id": code, "warning": f"GPU {number} did not pass."}] * bool(code)
    return {"entity_group": "GPU", "entity_id": number, "status": status, "warnings": warnings}


def all_reduce_perf(machine: Machine, arguments: list[str]) -> str:
    gpus = machine.gpus[: int(arguments[arguments.index("-g") + 1])]
    if machine.switch_failed or not machine.fabric_is_up or any(gpu.lost or gpu.wedged for gpu in gpus):
        raise Refusal(_NCCL_ERROR, f"{machine.name}: Test NCCL failure common.cu:1 'unhandled cuda error / '")
    # A ring is as fast as its slowest member.
    bus = min(len(gpu.nvlinks) * _PER_NVLINK or _OVER_PCIE for gpu in gpus)
    algorithm, wrong = bus * len(gpus) / (2 * (len(gpus) - 1)), int(any(gpu.miscalculates for gpu in gpus))
    rows = (
        f"{size:12}  {size // 4:12}     float     sum      -1"
        + f"  {size / algorithm / 1e3:7.1f}  {algorithm:6.2f}  {bus:6.2f}  {wrong:6}" * 2
        for size in _SIZES
    )
    output = "\n".join(
        (
            "#       size         count      type   redop    root" + "     time   algbw   busbw  #wrong" * 2,
            *rows,
            f"# Out of bounds values : {wrong * 2 * len(_SIZES)} {'FAILED' if wrong else 'OK'}",
            f"# Avg bus bandwidth    : {bus:g} ",
            "#\n# Collective test concluded: all_reduce_perf\n",
        )
    )
    if wrong:
        raise Refusal(_WRONG_VALUES, output)
    return output
