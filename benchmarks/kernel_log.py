"""Time and peak memory of `diagnose` on logs of repeated Xid lines."""

import tempfile

from benchmarks.measuring import timed_command

LINE = "[{0:>9}.000000] NVRM: Xid (PCI:0000:3b:00): 95, pid={0}, name=python, Uncontained: LTC TAG (0x2, 0x1)\n"


def measure(lines: int) -> str:
    with tempfile.NamedTemporaryFile("w") as log:
        log.writelines(map(LINE.format, range(lines)))
        log.flush()
        document, cost = timed_command("diagnose", "--kernel-log", log.name)
    return f"{lines:>9} lines: {cost}, {len(document['findings'])} finding"


if __name__ == "__main__":
    for size in (1, 250_000, 500_000, 1_000_000):
        print(measure(size))
