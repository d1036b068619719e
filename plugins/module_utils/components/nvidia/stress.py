"""Puts a node's GPUs under load, all at once: with our own load test, or with NVIDIA's nccl-tests."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import shutil
import time
from functools import partial
from itertools import cycle, groupby, islice
from statistics import median_low
from typing import Any, Callable, Container, Iterator, Mapping, NamedTuple, Sequence

from ...base import host
from ...base.probe import Probe
from ...evidence import pci
from ...model.load_test import Crash, Level, Nccl, NcclStatus, Trial
from ...model.snapshot import Gpu
from . import nvml, peer_copies, tensor
from .cuda import LAUNCH_FAILED, CudaError, Device
from .exercise import PTX, Exercise, Problem, WrongAnswer
from .nvml import optional, pynvml, start
from .tensor import Matrices, Multiplier, WrongProduct
from .tensor_kernel import FORMATS

# CUDA errors caused by the software or by other users, not by the GPU.
_SOFTWARE_ERRORS = {
    2: "out of memory",
    34: "libcuda is a stub",
    46: "the GPU is busy or its compute mode forbids work",
    218: "the driver does not take our PTX",
    221: "the PTX compiler library is missing",
    222: "the driver does not take this PTX version",
    223: "PTX compilation is disabled",
    304: "an operating system call failed",
    800: "not permitted",
    802: "the system is not ready; check Fabric Manager and that its version is the driver's",
    803: "libcuda and the driver differ in version",
    804: "this GPU has no forward compatibility",
    805: "the MPS daemon does not answer",
}
# A burn-in spends most of each round on matrix products, and the end of each cycle idle.
_BURSTS, _CYCLE_SECONDS, _IDLE_SECONDS = 16, 5, 0.4
_MIN_MEMORY_SHARE, _MIN_COHERENT_SHARE = 0.8, 0.5
# Use large messages, to measure bandwidth rather than latency, and check every result.
_OPTIONS = ("-b", "256M", "-e", "1G", "-f", "2", "-c", "1")
# The table's columns differ between releases, and NCCL's log lands in its rows. These last lines have never changed.
_WRONG = re.compile(r"^# Out of bounds values *: (\d+) ", re.MULTILINE)
_SPEED = re.compile(r"^# Avg bus bandwidth *: (\d+(?:\.\d+)?(?:e[+-]\d+)?)(?!\S)", re.MULTILINE)
_FAILURE = re.compile(r"Test (?:NCCL|CUDA) failure .*")
_NOT_STARTED = (126, 127)
# On all like GPUs at once this may be a race in our code or a real fault, so it neither blames nor passes a GPU.
_DISAGREEMENT = "multiprocessors that disagree"
# The formats that each GPU is to leave out, by its address.
_Dropped = Mapping[str, Container[str]]


class _Load(NamedTuple):
    """A load that ends after `seconds`, or when `goes_on` returns False. `ended` receives the result."""

    seconds: float
    goes_on: Callable[[Trial], bool]
    ended: Callable[[Trial], None] = lambda trial: None
    # The runs of matrix products in each round, and what precedes each run.
    bursts: int = 1
    before_burst: Callable[[], None] = lambda: None


class _Input(NamedTuple):
    problem: Problem
    matrices: Sequence[Matrices]


def run(gpus: Sequence[Gpu], level: Level, timeout: float) -> list[Trial]:
    load = _Load(level.load_seconds, lambda trial: trial.rounds < level.load_rounds)
    trials = _test_each(gpus, lambda dropped: _await(_start(gpus, load, timeout, dropped)))
    peer_copies.run(gpus, trials, level, timeout)
    return trials


def sustain(
    gpus: Sequence[Gpu], seconds: float, timeout: float, watch: Callable[[], bool], pause: float
) -> list[Trial]:
    """Runs a long load and calls `watch` after each pause. Stops if that returns False or a GPU fails."""
    # One byte that every child shares.
    halted, parent = mmap.mmap(-1, 1), os.getpid()

    def ended(trial: Trial) -> None:
        if not trial.passed:
            halted[0] = True

    # The load also stops if this process dies.
    load = _Load(seconds, lambda _: not halted[0] and os.getppid() == parent, ended, _BURSTS, _idle_together)

    def attempt(dropped: _Dropped) -> list[Trial]:
        halted[0] = False
        probes = _start(gpus, load, timeout, dropped)
        deadline, is_due = time.monotonic() + seconds, False
        try:
            while probes and not host.poll(lambda: halted[0], bool, pause, longest_pause=1) and watch():
                is_due = time.monotonic() + pause >= deadline
                if is_due:
                    break
        finally:
            if not is_due:
                halted[0] = True
            trials = _await(probes)
        return trials

    trials = _test_each(gpus, attempt)
    if not halted[0]:
        peer_copies.run(gpus, trials, Level.STANDARD, timeout)
    return trials


def _idle_together() -> None:
    """Marginal boards and power supplies fail when the load jumps. All GPUs share this clock, so they jump at once."""
    left = -time.monotonic() % _CYCLE_SECONDS
    if left < _IDLE_SECONDS:
        time.sleep(left)


def _test_each(gpus: Sequence[Gpu], attempt: Callable[[_Dropped], list[Trial]]) -> list[Trial]:
    """Tests again without a format whose code crashes on every like GPU: our own mistake must not fail a fleet."""
    dropped: dict[str, dict[str, str]] = {gpu.pci: {} for gpu in gpus}
    while True:
        trials = attempt(dropped)
        shared = {address: crash for alike in _by_model(gpus, trials) for address, crash in _shared_crash(alike)}
        failed = [it for it in trials if not it.passed]
        if not failed or not all(it.crash and it.pci in shared and it.crash.cause != _DISAGREEMENT for it in failed):
            break
        for address, crash in shared.items():
            dropped[address][crash.form] = crash.cause
    for trial in trials:
        causes = dropped[trial.pci].items()
        trial.left_out += [f"{form} products, since every like GPU had {cause}" for form, cause in causes]
        if trial.crash and trial.pci in shared:
            trial.failure, trial.obstacle = None, f"{trial.failure}, and every like GPU failed in the same products"
    for alike in _by_model(gpus, trials):
        tensor.compare(alike)
    return trials


def _shared_crash(alike: Sequence[Trial]) -> list[tuple[str, Crash]]:
    """Each GPU that got as far as the matrix products, with its crash, if all of them crashed in the same format."""
    reached = [it for it in alike if it.crash or it.products or it.passed]
    crashes = [(it.pci, it.crash) for it in reached if it.crash]
    if len(crashes) < len(reached) or len({crash.form for _, crash in crashes}) != 1:
        return []
    is_alone = len(dict(crashes)) == 1
    return [] if is_alone and any(crash.needs_peers for _, crash in crashes) else crashes


def _by_model(gpus: Sequence[Gpu], trials: Sequence[Trial]) -> list[list[Trial]]:
    names = {gpu.pci: gpu.name for gpu in gpus}
    return [[it for it in trials if names[it.pci] == name] for name in {names[it.pci] for it in trials}]


def _start(gpus: Sequence[Gpu], load: _Load, timeout: float, dropped: _Dropped) -> list[tuple[str, Probe[Trial]]]:
    """Starts one probe per GPU or MIG device. A MIG GPU with no devices cannot run work, so it is skipped."""
    if not gpus:
        return []
    problem, matrices = Problem.draw(), [Matrices.draw(form) for form in FORMATS]
    if any(gpu.is_coherent for gpu in gpus):
        # The host's page cache may fill these GPUs' memory. Dropping it loses no data.
        with contextlib.suppress(OSError):
            host.path("/proc/sys/vm/drop_caches").write_text("1")
    inputs = {gpu.pci: _Input(problem, [it for it in matrices if it.form.name not in dropped[gpu.pci]]) for gpu in gpus}
    return [
        (gpu.pci, Probe(partial(_try, gpu, uuid, load, inputs[gpu.pci]), load.seconds + timeout))
        for gpu in gpus
        for uuid in (gpu.mig.device_uuids if gpu.mig and gpu.uses_mig else [gpu.uuid])
    ]


def _await(probes: Sequence[tuple[str, Probe[Trial]]]) -> list[Trial]:
    trials = []
    for address, probe in probes:
        report = probe.report()
        if report.timed_out and (report.survivor or not report.items):
            trials.append(Trial(address, failure=report.error, survivor=report.survivor))
        else:
            trials += report.items or [Trial(address, obstacle=report.error)]
    return trials


def _try(gpu: Gpu, device_uuid: str, load: _Load, given: _Input) -> Iterator[Trial]:
    os.environ.update(CUDA_VISIBLE_DEVICES=device_uuid, CUDA_CACHE_DISABLE="1")
    trial, started = Trial(gpu.pci), time.monotonic()
    start()
    try:
        _work(trial, load, given, gpu)
    except WrongAnswer as wrong:
        trial.failure = str(wrong)
    except CudaError as error:
        # Before memory is allocated, most errors come from software, such as 999 for a missing nvidia_uvm.
        if error.is_hardware or (trial.tested_bytes and error.code not in _SOFTWARE_ERRORS):
            trial.failure = str(error)
        else:
            trial.obstacle = f"{error}: {_SOFTWARE_ERRORS.get(error.code, 'check that nvidia_uvm is loaded')}"
    trial.seconds = time.monotonic() - started
    load.ended(trial)
    yield trial


def _work(trial: Trial, load: _Load, given: _Input, gpu: Gpu) -> None:
    handle, device = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid), Device()
    device.load(PTX, "fill", "verify", "calculate")
    multipliers = list(_load_products(trial, device, given.matrices))
    # Leave some memory for the driver, and more for the host if it may need this memory too.
    share = 1 / 2 if device.shares_host_memory else 7 / 8 if gpu.is_coherent else 127 / 128
    exercise = Exercise(device, given.problem, share)
    trial.tested_bytes, trial.total_bytes = exercise.tested_bytes, exercise.total_bytes
    needed = 0 if device.shares_host_memory else _MIN_COHERENT_SHARE if gpu.is_coherent else _MIN_MEMORY_SHARE
    if not trial.tested_bytes or trial.share < needed:
        trial.obstacle = f"only {trial.share:.0%} of its memory is free; something else is using it"
        return
    exercise.catch_planted_word()

    def burst(multiplier: Multiplier) -> None:
        exercise.check_memory_during(lambda start: multiplier.check_random(start, partial(_watch, trial, handle)))

    for multiplier in multipliers:
        with _noting_a_crash(trial, multiplier.form.name, is_under_load=False):
            multiplier.check_exact()
        trial.products[multiplier.form.name] = multiplier.result
        if not multiplier.result.surprise:
            with _noting_a_crash(trial, multiplier.form.name, is_under_load=True):
                burst(multiplier)
    # After a surprise the GPU fails or the format is left out, whatever more of its products would show.
    multipliers = [it for it in multipliers if not it.result.surprise]
    deadline, turns = time.monotonic() + load.seconds, cycle(multipliers)
    clocks: list[int | None] = []
    while load.goes_on(trial) and time.monotonic() < deadline:
        for multiplier in islice(turns, load.bursts):
            load.before_burst()
            burst(multiplier)
        if not multipliers:
            load.before_burst()
        trial.memory_speed = max(trial.memory_speed, exercise.check_memory())
        exercise.check_arithmetic(lambda: clocks.append(_watch(trial, handle)))
        trial.rounds += 1
    trial.sm_clock = median_low(it or 0 for it in clocks or [0]) or None
    trial.upload_speed, trial.download_speed = exercise.check_copies()
    missed = max((device.multiprocessors - it.result.multiprocessors for it in multipliers), default=0)
    if missed > 0:
        trial.left_out.append(f"matrix products on {missed} of {device.multiprocessors} multiprocessors")


def _load_products(trial: Trial, device: Device, inputs: Sequence[Matrices]) -> Iterator[Multiplier]:
    for obstacle, group in groupby(inputs, lambda it: it.form.obstacle(device.capability)):
        if obstacle:
            trial.left_out.append(f"{', '.join(it.form.name for it in group)} products, {obstacle}")
    for matrices in (it for it in inputs if not it.form.obstacle(device.capability)):
        try:
            yield Multiplier(device, matrices)
        except CudaError as error:
            if error.is_hardware:
                raise
            trial.left_out.append(f"{matrices.form.name} products, since {_SOFTWARE_ERRORS.get(error.code, error)}")


@contextlib.contextmanager
def _noting_a_crash(trial: Trial, form: str, *, is_under_load: bool) -> Iterator[None]:
    try:
        yield
    except CudaError as error:
        # The code and not the message, since CUDA reports a kernel's error at whichever call comes next.
        if not error.is_hardware or error.code == LAUNCH_FAILED:
            trial.crash = Crash(form, f"CUDA error {error.code}", is_under_load or error.is_hardware)
        raise
    except WrongProduct:
        trial.crash = Crash(form, _DISAGREEMENT, needs_peers=True)
        raise


def _watch(trial: Trial, handle: Any) -> int | None:
    """Samples the GPU and returns its clock. Call it while a kernel runs: an idle GPU slows its clocks and its link."""
    trial.link_width = max(trial.link_width or 0, pci.link_width(trial.pci) or 0) or None
    trial.clock_events = sorted({*trial.clock_events, *(optional(nvml.clock_events, handle) or ())})
    trial.temperature = max(trial.temperature or 0, optional(nvml.temperature, handle) or 0) or None
    return optional(nvml.sm_clock, handle)


def run_nccl(program: str, gpus: Sequence[Gpu], timeout: float) -> Nccl:
    if len(gpus) < 2:
        return Nccl(NcclStatus.NOT_RUN, "it needs two GPUs")
    if any(gpu.uses_mig for gpu in gpus):
        return Nccl(NcclStatus.NOT_RUN, "NCCL does not run under MIG")
    if not shutil.which(program):
        return Nccl(NcclStatus.NOT_RUN, f"{program} is not installed")
    return judge_nccl(host.run([program, *_OPTIONS, "-g", str(len(gpus))], timeout))


def judge_nccl(command: host.Command) -> Nccl:
    """Only a run that reached its last line, with no wrong value, has passed."""
    wrong, speed, failure = (pattern.search(command.output) for pattern in (_WRONG, _SPEED, _FAILURE))
    if command.status in _NOT_STARTED:
        return Nccl(NcclStatus.UNUSABLE, command.complaint)
    if wrong and int(wrong[1]):
        return Nccl(NcclStatus.FAILED, f"{wrong[1]} of its runs gave wrong values")
    if not command.ok:
        ending = "it timed out" if command.status is None else f"it exited {command.status}"
        tail = " ".join((command.errors or command.output).split())[-200:]
        return Nccl(NcclStatus.FAILED, f"{ending}: {failure[0][:300] if failure else tail}".rstrip(": "))
    if not (wrong and speed and float(speed[1])):
        return Nccl(NcclStatus.UNUSABLE, f"{command.argv[0]} ended without a result")
    return Nccl(NcclStatus.PASSED, f"no wrong value, at a bus bandwidth of {float(speed[1]):.0f} GB/s", float(speed[1]))
