"""all_reduce_perf of nccl-tests 2.19, on the GPUs of one node."""

from __future__ import annotations

from .machine import Machine
from .refusal import Refusal

_SIZES = (1 << 28, 1 << 29, 1 << 30)
# In GB/s.
_PER_NVLINK, _OVER_PCIE = 25.0, 20.0
_WRONG_VALUES, _NCCL_ERROR = 1, 3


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
