"""The load test's verified copies between every two GPUs of a node."""

from __future__ import annotations

import os
import random
from functools import partial
from itertools import combinations
from typing import Iterator, Mapping, NamedTuple, Sequence

from ...base.probe import Probe, Report
from ...model.load_test import Level, Trial
from ...model.snapshot import Gpu
from .cuda import CudaError, Device
from .exercise import ALL_ONES, NOTHING_WRONG, PTX, WORD, WrongAnswer, read_tally
from .load_checks import most_involved

_SIZE = 128 << 20
# One copy over NVLink is too short to time.
_TIMED_COPIES = 8
_NOTHING_ARRIVED = "no word arrived"


class _Result(NamedTuple):
    one: str
    other: str
    # There and back, in GB/s.
    speeds: tuple[float, float] = (0, 0)
    failure: str = ""


class _End(NamedTuple):
    device: Device
    buffer: int
    tally: int

    @classmethod
    def open(cls, ordinal: int) -> _End:
        device = Device(ordinal)
        device.load(PTX, "fill", "verify")
        return cls(device, device.allocate(_SIZE), device.allocate(len(NOTHING_WRONG)))

    def fill(self, key: int) -> None:
        self.device.use()
        self.device.launch("fill", self.buffer, self.buffer + _SIZE, key, self.tally)
        self.device.finish()

    def count_wrong(self, key: int) -> int:
        self.device.use()
        self.device.upload(self.tally, NOTHING_WRONG)
        self.device.launch("verify", self.buffer, self.buffer + _SIZE, key, self.tally)
        return read_tally(self.device, self.tally)[0]

    def send(self, to: _End, copies: int) -> float:
        """The speed in GB/s. An untimed copy wakes the link, and gives the host time to queue the others."""
        copy = partial(self.device.send, self.buffer, to.device, to.buffer, _SIZE)
        self.device.use()
        copy()
        return copies * _SIZE / self.device.seconds(lambda: [copy() for _ in range(copies)]) / 1e9


def run(gpus: Sequence[Gpu], trials: Sequence[Trial], level: Level, timeout: float) -> None:
    """Adds the result to the trials. It has its own process, because those of the trials each see one GPU."""
    whole = [gpu for gpu in gpus if not gpu.uses_mig]
    own = {it.pci: it for it in trials if any(gpu.pci == it.pci for gpu in whole)}
    for trial in trials:
        if trial.pci not in own and len(gpus) > 1:
            trial.left_out.append("copies between GPUs, which MIG does not allow")
    if len(whole) > 1 and all(it.passed for it in trials):
        _record(Probe(partial(_copy_all, whole, level.copy_rounds), level.load_seconds + timeout).report(), own)


def _record(report: Report[_Result], own: Mapping[str, Trial]) -> None:
    failed = [it for it in report.items if it.failure]
    for result in report.items:
        if not result.failure:
            own[result.one].peer_speeds[result.other], own[result.other].peer_speeds[result.one] = result.speeds
    for address in most_involved([(it.one, it.other) for it in failed]):
        first = next(it for it in failed if address in (it.one, it.other))
        where = "before the copies" if first.one == first.other else f"in a copy between {first.one} and {first.other}"
        own[address].failure = f"{where}, {first.failure}"
    for trial in own.values() if report.error and not failed else ():
        if report.timed_out or report.items:
            trial.obstacle, trial.survivor = f"the copies between GPUs stopped: {report.error}", report.survivor
        else:
            # What fails from the start, with no error of the hardware, points to the software or to this test.
            trial.left_out.append(f"copies between GPUs, since {report.error}")


def _copy_all(gpus: Sequence[Gpu], rounds: int) -> Iterator[_Result]:
    os.environ.update(CUDA_VISIBLE_DEVICES=",".join(gpu.uuid for gpu in gpus), CUDA_CACHE_DISABLE="1")
    ends, one, other = {}, gpus[0], gpus[1]
    try:
        for ordinal, one in enumerate(gpus):
            other = one
            ends[one.pci] = _End.open(ordinal)
        one, other = gpus[:2]
        if _there_and_back(ends[one.pci], ends[other.pci], 1, 1)[1] == _NOTHING_ARRIVED:
            raise WrongAnswer(f"{_NOTHING_ARRIVED} even through the host")
        for one, other in sorted(combinations(gpus, 2), key=lambda pair: -pair[0].nvlinks_to(pair[1])):
            # Many sound servers cannot copy directly over PCIe, because of their IOMMU or PCIe switches.
            here, there, is_direct = ends[one.pci], ends[other.pci], bool(one.nvlinks_to(other))
            for source, target in ((here, there), (there, here)) if is_direct else ():
                source.device.use()
                source.device.connect(target.device)
            yield _Result(one.pci, other.pci, *_there_and_back(here, there, rounds, _TIMED_COPIES if is_direct else 1))
    except CudaError as error:
        if not error.is_hardware:
            raise
        # After such an error, the process cannot use CUDA again.
        yield _Result(one.pci, other.pci, failure=str(error))


def _there_and_back(here: _End, there: _End, rounds: int, copies: int) -> tuple[tuple[float, float], str]:
    out = back = 0.0
    for _ in range(rounds):
        key = random.getrandbits(64)
        here.fill(key)
        out = max(out, here.send(there, copies))
        # Every bit is now wrong, unless the copy back replaces it.
        here.fill(key ^ ALL_ONES)
        back = max(back, there.send(here, copies))
        wrong = here.count_wrong(key)
        if wrong:
            return (0, 0), _NOTHING_ARRIVED if wrong == _SIZE // WORD else f"{wrong} of {_SIZE // WORD} words changed"
    return (out, back), ""
