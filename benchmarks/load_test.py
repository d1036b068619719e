"""The load test on this machine's first GPU next to a sustained cuBLAS product, and then `quick` on all its GPUs.

It needs PyTorch and idle GPUs, and changes none of their settings. Exits 1 if a target is missed.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import TypeVar

from ansible_collections.gpu.runbooks.plugins.module_utils.base.probe import Probe
from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import nvml, stress
from ansible_collections.gpu.runbooks.plugins.module_utils.model.load_test import Level
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu

T = TypeVar("T")
TIMEOUT = 60
# Prints the TFLOPS of its last second, when the GPU is hot.
CUBLAS = """
import sys, time, torch
a, b = (torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda") for _ in range(2))
end = time.monotonic() + float(sys.argv[1])
while (started := time.monotonic()) < end:
    for _ in range(500):
        a @ b
    torch.cuda.synchronize()
    took = time.monotonic() - started
print(500 * 2 * 8192**3 / took / 1e12)
"""


def with_power(gpu: Gpu, work: Callable[[], T]) -> tuple[T, float]:
    """The work's result, and the median power in watts during its second half."""
    query = ["nvidia-smi", "-i", gpu.uuid, "--query-gpu=power.draw", "--format=csv,noheader,nounits", "-lms", "200"]
    with subprocess.Popen(query, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            result = work()
        finally:
            sampler.terminate()
        watts = sampler.communicate()[0].split()
    return result, median(map(float, watts[len(watts) // 2 :]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="of each sustained load")
    parser.add_argument("--runs", type=int, default=200, help="of the quick test")
    parser.add_argument("--torch", default=sys.executable, metavar="PYTHON", help="a Python that has PyTorch")
    options = parser.parse_args()
    gpus = [it for it in Probe(nvml.read_gpus, TIMEOUT).report().items if isinstance(it, Gpu)]
    if not gpus:
        parser.error("NVML finds no GPU")

    cublas = ["env", f"CUDA_VISIBLE_DEVICES={gpus[0].uuid}", options.torch, "-c", CUBLAS, str(options.seconds)]
    their_speed, their_watts = with_power(gpus[0], lambda: float(subprocess.check_output(cublas)))
    (hot,), watts = with_power(gpus[0], lambda: stress.sustain(gpus[:1], options.seconds, TIMEOUT, lambda: True, 1))
    print(json.dumps(hot.to_dict(), indent=2))
    quick, seconds = [], []
    for _ in range(options.runs):
        started = time.monotonic()
        quick += stress.run(gpus, Level.QUICK, TIMEOUT)
        seconds.append(time.monotonic() - started)

    speed = hot.teraflops
    alarms = [it.failure or it.obstacle for it in (hot, *quick) if not it.passed]
    left_out = sorted({part for it in (hot, *quick) for part in it.left_out})
    rows = {
        f"Power: {watts:.0f} W, cuBLAS {their_watts:.0f} W (target 95%)": watts >= 0.95 * their_watts,
        f"BF16: {speed:.0f} TFLOPS, cuBLAS {their_speed:.0f} (target 60%)": speed >= 0.6 * their_speed,
        f"Memory: {hot.share:.1%} at {hot.memory_speed:.0f} GB/s (target 98%)": hot.share >= 0.98,
        f"quick: {median(seconds):.1f} s (target 5 s)": median(seconds) <= 5,
        f"Alarms: {len(alarms)} in {1 + len(quick)} tests of a GPU {alarms[:3]} (target none)": not alarms,
        f"Not run: {left_out} (target none)": not left_out,
    }
    for row, is_met in rows.items():
        print(f"{'met' if is_met else 'MISSED':7}{row}")
    return int(not all(rows.values()))


if __name__ == "__main__":
    sys.exit(main())
