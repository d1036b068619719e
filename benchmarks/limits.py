"""Gives the commands input just inside and past each limit, under a cap on time and memory. See docs/reference.md.

python -m benchmarks.limits [WORD]    # only the cases that have the word
"""

import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1024, 1024**2
MEMORY_CAP, PROCESSOR_SECONDS, WALL_SECONDS = 1024 * MIB, 60, 300

PAYLOAD, SETTINGS, HISTORY = "plan -", "--config /dev/stdin serve", "import -"
LOG, XML, DCGM = (f"diagnose {option} -" for option in ("--kernel-log", "--smi-xml", "--dcgm-diag"))

NODE = '{"node": "gpu01"}'
HEADER = "node,started_at,resolved_at,fault\n"
XID = "[{0}.000000] NVRM: Xid (PCI:0000:3b:00): {1}, pid={0}, name=python, Uncontained: LTC TAG (0x2, 0x1)\n"
GPU = '<gpu id="{0:08x}:3B:00.0"><temperature><gpu_temp>40 C</gpu_temp></temperature>{1}</gpu>'
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@dataclass(frozen=True)
class Case:
    command: str
    title: str
    # In pieces, since it may have no end.
    text: Callable[[], Iterable[str]]
    # What the refusal must say. None if the input must be taken.
    refusal: str | None = None


def endless(piece: str) -> Callable[[], Iterable[str]]:
    return lambda: itertools.repeat(piece * (MIB // len(piece)))


def listed(entry: str, count: int) -> list[str]:
    return ["[", ",".join([entry] * count), "]"]


def alert(**more: object) -> list[str]:
    return [json.dumps({"alerts": [{"status": "firing", "labels": {"node": "gpu01"}, **more}]})]


def nested(levels: int) -> list[str]:
    return ['{"alerts": [], "more": ', "[" * (levels - 1), "]" * (levels - 1), "}"]


def aliases(levels: int, each: str = "[{}]") -> list[str]:
    lines = (f"a{n + 1}: &a{n + 1} {each.format(', '.join([f'*a{n}'] * 10))}\n" for n in range(levels))
    return ["alerts: []\na0: &a0 {k: v}\n", *lines]


def rows(count: int, fault: str = "Xid 79") -> Iterator[str]:
    yield HEADER
    yield from (f"n{n % 9999},{1600000000 + n * 60},{1600000600 + n * 60},{fault}\n" for n in range(count))


def report(gpus: int = 1, inside: str = "", before: str = "") -> list[str]:
    return [before, "<nvidia_smi_log>", *(GPU.format(n, inside) for n in range(gpus)), "</nvidia_smi_log>"]


def diagnostic(**result: object) -> list[str]:
    tests = [{"name": "memory", "results": [{"status": "Fail", **result}]}]
    return [json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}}, separators=",:")]


CASES = (
    Case(PAYLOAD, "16 MiB", lambda: [NODE.ljust(16 * MIB)]),
    Case(PAYLOAD, "16 MiB and a byte", lambda: [NODE.ljust(16 * MIB + 1)], "larger than 16 MiB"),
    Case(PAYLOAD, "endless", endless("["), "larger than 16 MiB"),
    Case(PAYLOAD, "10,000 entries", lambda: listed(NODE, 10_000)),
    Case(PAYLOAD, "10,001 entries", lambda: listed(NODE, 10_001), "the limit is 10,000"),
    Case(PAYLOAD, "10,000 fields", lambda: alert(annotations=dict.fromkeys(range(10_000), ""))),
    Case(PAYLOAD, "10,001 fields", lambda: alert(annotations=dict.fromkeys(range(10_001), "")), "10,000 fields"),
    Case(PAYLOAD, "999,990 commas and brackets", lambda: alert(more=[{}] * 499_990)),
    Case(PAYLOAD, "five million empty objects", lambda: listed("{}", 5_000_000), "1,000,000 commas"),
    Case(PAYLOAD, "32 levels", lambda: nested(32)),
    Case(PAYLOAD, "33 levels", lambda: nested(33), "32 levels"),
    Case(PAYLOAD, "900,000 levels", lambda: nested(900_000), "32 levels"),
    Case(PAYLOAD, "100,000 levels of YAML", lambda: ["- " * 100_000], "32 levels"),
    Case(PAYLOAD, "256 KiB of YAML", lambda: ["alerts: []\nmore: ", *listed("a", 128 * KIB - 10)]),
    Case(PAYLOAD, "257 KiB of YAML", lambda: ["node: gpu01\n", "#" * 257 * KIB], "256 KiB"),
    Case(PAYLOAD, "aliases for 600,000 characters", lambda: aliases(5)),
    Case(PAYLOAD, "an alias bomb", lambda: aliases(20), "1,000,000 characters"),
    Case(PAYLOAD, "a merge key bomb", lambda: aliases(20, "{{<<: [{}]}}"), "1,000,000 characters"),
    Case(PAYLOAD, "a detail of 10,000 characters", lambda: [f"node: gpu01\ndetail: {'x' * 10_000}"]),
    Case(PAYLOAD, "a detail of 10,001 characters", lambda: [f"node: gpu01\ndetail: {'x' * 10_001}"], "at most 10000"),
    Case(PAYLOAD, "an alert's summary of 15 MiB", lambda: alert(annotations={"summary": "Xid " * (15 * MIB // 4)})),
    Case(PAYLOAD, "a number of a million digits", lambda: ['{"node": "gpu01", "xid": ', "9" * MIB, "}"], "digits"),
    Case(SETTINGS, "endless", endless("#\n"), "larger than 16 MiB"),
    Case(SETTINGS, "an alias bomb", lambda: aliases(20), "1,000,000 characters"),
    Case(SETTINGS, "an endless token file", lambda: ["service: {token_file: /dev/zero}"], "one line"),
    Case(HISTORY, "250,000 rows in 63 MiB", lambda: rows(250_000, "x" * 235)),
    Case(HISTORY, "250,001 rows", lambda: rows(250_001), "250,000 rows"),
    Case(HISTORY, "two million rows in 63 MiB", lambda: rows(1_900_000), "250,000 rows"),
    Case(HISTORY, "endless", endless("a,b\n"), "larger than 64 MiB"),
    Case(HISTORY, "63 MiB of empty lines", lambda: [HEADER, "\n" * 63 * MIB], "2,000,000 lines"),
    Case(HISTORY, "a sheet's million empty rows", lambda: [*rows(1), ",,,\n" * MIB]),
    Case(HISTORY, "a CSV line of 63 MiB", lambda: [HEADER, "ab," * 21 * MIB], "line 2"),
    Case(HISTORY, "a JSON line of 63 MiB", lambda: ['{"more": ', *listed("[]", 21 * MIB), "}"], "line 1"),
    Case(HISTORY, "a quote that never closes", lambda: [HEADER, '"', "a,b\n" * 15 * MIB], "line 2"),
    Case(HISTORY, "100,000 levels", lambda: ['{"more": ', "[" * 100_000], "line 1"),
    Case(LOG, "a million lines", lambda: (XID.format(n, 95) for n in range(1_000_000))),
    Case(LOG, "a line of 2 GiB", lambda: itertools.repeat("x" * MIB, 2048)),
    Case(LOG, "10,000 different events", lambda: (XID.format(n, n) for n in range(10_000))),
    Case(LOG, "endless different events", lambda: (XID.format(n, n) for n in itertools.count()), "10,000 different"),
    Case(XML, "999,990 tags in 16 MiB", lambda: report(inside="<a/>".ljust(16) * 999_982)),
    Case(XML, "four million tags", lambda: report(inside="<a/>" * 4_000_000), "1,000,000 tags"),
    Case(XML, "499,000 levels", lambda: report(inside="<a>" * 499_000 + "</a>" * 499_000)),
    Case(XML, "endless", endless("<a>"), "larger than 16 MiB"),
    Case(XML, "256 GPUs", lambda: report(256)),
    Case(XML, "257 GPUs", lambda: report(257), "256 GPUs"),
    Case(
        XML, "an entity bomb", lambda: report(1, "&e12;", f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>'), "XML is broken"
    ),
    Case(
        XML,
        "an external entity",
        lambda: report(1, "&e;", '<!DOCTYPE a [<!ENTITY e SYSTEM "hosts">]>'),
        "XML is broken",
    ),
    Case(DCGM, "16 MiB of empty objects", lambda: diagnostic(more=[{}] * 5 * MIB)),
    Case(DCGM, "endless", endless("["), "larger than 16 MiB"),
    Case(DCGM, "a million levels", lambda: ['{"DCGM Diagnostic": ', "[" * MIB], "its shape"),
    Case(DCGM, "10,000 results", lambda: diagnostic(gpu_ids=list(range(100)), warnings=["hot"] * 100)),
    Case(DCGM, "ten billion results", lambda: diagnostic(gpu_ids=[1] * 10**5, warnings=[""] * 10**5), "10,000 results"),
)


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))


def attempt(case: Case, folder: Path) -> bool:
    """Prints how it went, and says whether that is as it should be."""
    (folder / "hosts").write_text("[gpu_nodes]\ngpu01\n")
    (folder / "gpu-runbooks.yml").write_text("inventory: hosts\n")
    argv = ["timeout", str(WALL_SECONDS), sys.executable, "-m", "gpu_runbooks", *case.command.split()]
    argv += [] if case.command == SETTINGS else ["--json"]
    environment = {**os.environ, "XDG_STATE_HOME": str(folder)}
    with (folder / "output").open("w+") as output:
        streams = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        child = subprocess.Popen(argv, cwd=folder, env=environment, preexec_fn=cap, text=True, **streams)
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.writelines(case.text())
        _, status, usage = os.wait4(child.pid, 0)
        output.seek(0)
        said, code = output.read(), os.waitstatus_to_exitcode(status)
    is_right = (code == 2 and case.refusal in said) if case.refusal else (code in (0, 1) and said.startswith("{"))
    ending = ("refused" if case.refusal else "taken") if is_right else f"WRONG, exit {code}: {said[-200:]!r}"
    cost = f"{usage.ru_utime + usage.ru_stime:5.1f} s {usage.ru_maxrss / KIB:5.0f} MiB"
    print(f"{case.command:30} {case.title:32} {cost}  {ending}", flush=True)
    return is_right


def in_a_new_folder(case: Case) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        return attempt(case, Path(folder))


if __name__ == "__main__":
    word = "".join(sys.argv[1:2])
    endings = [in_a_new_folder(case) for case in CASES if word in f"{case.command} {case.title}"]
    sys.exit(0 if endings and all(endings) else 1)
