"""Time and peak memory of `diagnose` on 200 MB of log."""

import tempfile
from itertools import count, cycle

from benchmarks.measuring import timed_command

SIZE = 200_000_000
XID = "NVRM: Xid (PCI:0000:3b:00): 95, pid=7, name=python, Uncontained: LTC TAG (0x2, 0x1)"
ORDINARY = (
    "IPv6: ADDRCONF(NETDEV_CHANGE): veth3f2a: link becomes ready",
    'audit: type=1400 audit(1.2:3): apparmor="STATUS" operation="profile_replace" name="docker-default" pid=7',
    "python[4711]: segfault at 0 ip 00007f3a sp 00007ffd error 4 in libc.so.6[7f3a+195000]",
)
AER = "pcieport 0000:97:01.0: PCIe Bus Error: severity=Corrected, type=Data Link Layer, (Receiver ID)"
LOGS = {"ordinary lines": (*ORDINARY * 3000, XID), "only Xids": (XID,), "only PCIe errors": (AER,)}


def measure(messages: tuple[str, ...]) -> str:
    with tempfile.NamedTemporaryFile("w") as log:
        written = 0
        for second, message in zip(count(), cycle(messages)):
            written += log.write(f"[{second:>9}.000000] {message}\n")
            if written >= SIZE:
                break
        log.flush()
        document, cost = timed_command("diagnose", "--kernel-log", log.name)
    return f"{cost}, {document['verdict']}"


if __name__ == "__main__":
    for title, lines in LOGS.items():
        print(f"{title:>16}: {measure(lines)}")
