"""Time and peak memory of reading a job's output, from the file to the verdict. An argument sets the megabytes."""

import json
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.flight_recorder import Traces
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.locate import locate
from ansible_collections.gpu.runbooks.plugins.module_utils.jobs.output import Output
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job_verdict import Layout
from benchmarks.measuring import print_table

RANKS, CULPRIT = 4096, 2901
LAYOUT = Layout([f"gpu{number:04}" for number in range(RANKS // 8)], 8)
ENGLISH = Path(random.__file__).with_name("LICENSE.txt").read_text().split()
# One line in ten of these words has a phrase of a rule.
JARGON = Path(__file__).parents[1].joinpath("docs/safety.md").read_text().split()
STEP, STEP_IN_LETTERS = "\0", "\1"
LETTERS = str.maketrans("0123456789", "ghijklmnop")


def progress(rank: int) -> str:
    return (
        f" [2025-03-01 08:00:00] iteration {STEP}/  900000 | consumed samples: {rank * 4096:>12} | elapsed time per"
        f" iteration (ms): {7000 + rank / 10:.1f} | learning rate: 3.000000E-04 | lm loss: 2.{rank:06}E+00 |"
        " grad norm: 0.412 | number of skipped iterations:   0 | number of nan iterations:   0 |"
    )


def nccl_info(rank: int) -> str:
    said = (
        f"Channel {rank % 32:02}/0 : {rank}[{rank % 8}] -> {rank + 8}[{rank % 8}] [send] via NET/IB/{rank % 8}/GDRDMA",
        f"AllReduce: opCount {STEP} sendbuff {random.getrandbits(47):#x} count 26214400 datatype 9 op 0 root 0",
    )
    return f"{LAYOUT.nodes[rank // 8]}:{9000 + rank}:{9100 + rank} [{rank % 8}] NCCL INFO {said[rank % 2]}"


def counters(rank: int) -> str:
    return (
        f"[rank{rank}]:[E0301 09:00:00.{rank:09} ProcessGroupNCCL.cpp:1700] [PG ID 0 PG GUID 0(default_pg) Rank {rank}]"
        f" Received a dump signal. Last enqueued NCCL work: {900 if rank == CULPRIT else 901},"
        " last completed NCCL work: 900."
    )


def timeout(rank: int) -> str:
    said = (
        f"[rank{rank}]:[E0301 09:00:00.{rank:09} ProcessGroupNCCL.cpp:600] [Rank {rank}] Watchdog caught collective"
        " operation timeout: WorkNCCL(SeqNum=901, OpType=ALLREDUCE, NumelIn=64, NumelOut=64, Timeout(ms)=600000)"
    )
    return "" if rank == CULPRIT else said


def free_text(words: list[str], rank: int) -> str:
    return " ".join([*random.choices(words, k=25), STEP_IN_LETTERS])


# Each with the share of the size that it is run at.
OUTPUTS: dict[str, tuple[Callable[[int], str], float]] = {
    "Megatron's progress, a tenth of the size": (progress, 0.1),
    "Megatron's progress": (progress, 1),
    "NCCL INFO": (nccl_info, 1),
    "every rank times out again and again": (timeout, 1),
    "English that never repeats": (partial(free_text, ENGLISH), 1),
    "the same, about GPU faults": (partial(free_text, JARGON), 1),
}


def rounds(line: Callable[[int], str]) -> Iterator[str]:
    texts = ["".join(f"{rank // 8:>3}: {line(rank)}\n" for rank in range(RANKS)) for _ in range(16)]
    for step in count():
        yield texts[step % 16].replace(STEP, str(step)).replace(STEP_IN_LETTERS, str(step).translate(LETTERS))


def read(path: str) -> dict[str, str]:
    started, cpu = time.monotonic(), time.process_time()
    output = Output()
    with Path(path).open(errors="replace") as stream:
        output.add(stream, path)
    digest = json.dumps(output.to_dict())
    found = locate(LAYOUT, Output.from_dict(json.loads(digest)), Traces())
    return {
        "Seconds": f"{time.monotonic() - started:.1f}",
        "Of CPU": f"{time.process_time() - cpu:.1f}",
        "MiB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}",
        "Digest, kB": f"{len(digest) / 1000:.0f}",
        "Right": str(found.ranks == [CULPRIT]),
    }


def measure(line: Callable[[int], str], size: float) -> dict[str, str]:
    with tempfile.NamedTemporaryFile("w") as file, ProcessPoolExecutor(1) as reader:
        reader.submit(int).result()  # It starts before the text is made, so that its memory is its own.
        written, texts = 0, rounds(line)
        while written < size:
            written += file.write(next(texts))
        file.writelines(f"{rank // 8:>3}: {said(rank)}\n" for said in (timeout, counters) for rank in range(RANKS))
        file.flush()
        return {"MB": f"{written / 1e6:.0f}", **reader.submit(read, file.name).result()}


if __name__ == "__main__":
    megabytes = int(sys.argv[1]) if sys.argv[1:] else 1000
    rows = [{"Output": title, **measure(line, share * megabytes * 1e6)} for title, (line, share) in OUTPUTS.items()]
    print_table(f"The output of {RANKS:,} ranks, of which one hangs at the end", rows)
