import io
import json
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.components import registry
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import kernel_log, saved_log
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.saved_log import SavedLog
from tests.support.saved import LOADED, XID_119, diagnose, outcome

PREFIXES = [
    *("gpu01: ", "kern.log:", "123-[12.3] ", "gpu01 login: [ 1.5] ", "MESSAGE=", "gpu01: kern  :warn  : [ 1.5] "),
    *("<4>1 2025-01-21T04:41:44Z gpu01 kernel - - - ", "Nov  2 11:28:11 gpu01 kernel: message repeated 3 times: [ "),
    *("", "   ", "> ", "    > > ", "[ 12.500000] ", "[Fr Aug 30 11:43:09 2024] ", "[五 8月 30 11:43:09 2024] "),
    *("[Dec25 10:00] ", "[  +0.000012] ", "[ 1.2 <  0.1>] ", "[ 130.4] [ T1946] ", "<4>[ 1.5] ", "4,9,1500,-;"),
    *("2025-01-21T04:41:44,287197+00:00 ", "kern  :warn  : [ 1.5] ", "Nov  2 11:28:11 gpu01 kernel: ", "kernel: "),
    *("2025-01-21T04:41:44.287+01:00 gpu01.example.org kernel: [ 1.5] ", "[ 12.5] gpu01 kernel: ", "gpu01: [ 1.5] "),
    *("Tue 2025-01-21 04:41:44 UTC gpu01 kernel: ", "/var/log/kern.log:Nov  2 11:28:11 gpu01 kernel: ", "812:[ 1.5] "),
    *(
        "\x1b[32m[ 1.5] \x1b[0m\x1b[33m",
        "[ 1.5]\xa0",
        "gpu01: Nov  2 11:28:11 gpu01 kernel: ",
        "1737434504.2 h kernel: ",
    ),
]


def read_log(stream):
    log = saved_log.SavedLog(registry.log_formats())
    for block in saved_log.blocks(stream):
        log.add(block)
    return kernel_log.merge(it.log for it in log.finish().values())


def events(text):
    return [(it.kind, it.code, it.pci, it.count) for it in read_log(io.StringIO(text)).events]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_each_prefix(prefix):
    assert events(f"$ dmesg\n{prefix}{XID_119}\n") == [("xid", 119, "0000:3b:00", 1)]


def test_the_journal_as_json():
    entries = [{"MESSAGE": XID_119, "_TRANSPORT": transport} for transport in ("kernel", "syslog")]
    assert events("\n".join(map(json.dumps, entries))) == [("xid", 119, "0000:3b:00", 1)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_as_windows_saves_it(encoding, ending):
    text = f"{XID_119}{ending}[ 2.0] usb: Gerät{ending}{XID_119}"
    assert diagnose(kernel_log=text.encode(encoding)) == diagnose(kernel_log=f"{XID_119}\n\n{XID_119}\n")


FORGED = "NVRM: Xid (PCI:0000:18:00): 79, GPU has fallen off the bus."


@pytest.mark.parametrize(
    "line",
    [
        f'[ 9.0] audit: type=1400 name="{FORGED}"',
        f'[ 9.0] audit: comm="a kernel: {FORGED}"',
        f"[ 9.0] Killed process 12 ({FORGED})",
        f"Nov  2 11:28:11 gpu01 python[12]: {FORGED}",
        f"Nov  2 11:28:11 gpu01 ana: kernel: [ 1.0] {FORGED}",
        "[ 9.0] NVRM: Xid (PCI:[1234]: segfault at 0 ip 0",
        f"[ 9.0] NVRM: Xid (PCI:0000:3b:00): 13, pid=1, name={FORGED}",
        f"{'x' * 8192}{FORGED}",
    ],
    ids=range(8),
)
def test_a_name_crafted_to_look_like_an_xid_changes_nothing(line):
    assert outcome(kernel_log=f"{LOADED}{line}\n") == ("healthy", None)


@given(st.sampled_from(PREFIXES), st.text(st.characters(exclude_characters="\r\n", codec="utf-8"), max_size=15))
def test_no_process_name_changes_an_event(prefix, name):
    def read(name):
        line = f"{prefix}NVRM: Xid (PCI:0000:3b:00): 145, pid=1, name={name}, RLW_CTRL Nonfatal XC0 i0 Link 1 (0x3 0x1)"
        (event,) = read_log(io.StringIO(line)).events
        return event.code, event.pci, event.qualifier, event.registers

    assert read(name) == read("python")


@pytest.mark.parametrize("end", range(len("NVRM: X"), len(XID_119)))
def test_a_fault_that_is_cut_off_is_never_health(end):
    assert outcome(kernel_log=f"{LOADED}[ 9.0] {XID_119[:end]}") in (("unknown", None), ("faulty", "gpu_reset"))


@pytest.mark.parametrize("content", ["", "Dear support,\n", "[ 1.0] eth0: up\n", bytes(range(256))])
def test_a_file_without_the_drivers_word_is_unknown(content):
    status, answer = diagnose(kernel_log=content)
    assert (status, answer["verdict"], answer["events"]) == (1, "unknown", [])


@given(st.lists(st.sampled_from([*PREFIXES, "NVRM: ", "Xid (PCI:", "0000:3b:00", "): ", "79", ",", "\n", "{", '"'])))
def test_any_mixture_of_pieces_is_read_without_an_error(pieces):
    assert all(pci == "0000:3b:00" for _, _, pci, _ in events("".join(pieces)))


def test_repeats_become_one_finding_and_take_no_memory(tmp_path):
    (tmp_path / "log").write_text("".join(f"[ {at}.0] {XID_119} {at}\n" for at in range(20_000)))
    _, answer = diagnose(kernel_log=tmp_path / "log")
    assert (len(answer["findings"]), [event["count"] for event in answer["events"]]) == (1, [20_000])
    tracemalloc.start()
    with (tmp_path / "log").open() as stream:
        read_log(stream)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000


def test_a_log_with_endless_different_events_is_refused():
    status, answer = diagnose(kernel_log="".join(f"NVRM: Xid (PCI:0000:3b:00): {code}, x\n" for code in range(10_001)))
    assert (status, "more than 10,000 different events" in answer["error"]) == (2, True)


@pytest.mark.parametrize(
    ("registers", "expected"),
    [("0x800001", ("healthy", None)), ("0x100002", ("degraded", None)), ("0x10001", ("faulty", "gpu_reset"))],
)
def test_an_xid_74_is_read_by_its_bits(registers, expected):
    line = f"NVRM: Xid (PCI:0000:3b:00): 74, NVLink: fatal error detected on link 6({registers}{', 0x0' * 6})"
    assert outcome(kernel_log=line) == expected


@pytest.mark.parametrize(
    "lines",
    [
        "[ 9.0] NVRM: GPU 0000:3b:00.0: GPU has fallen of",
        "[ 9.0] NVRM: GPU 0000:3b:00.0: RmInitAd",
        "[ 9.0] NVRM: The NVIDIA GPU 0000:3b:00.0",
        "[ 9.0] NVRM: Xid (PCI:xxxx:xx:xx): 79, GPU has fallen off the bus.",
        "[ 9.0] NVRM: GPU 0000:3b:00.0: GPU does not have the necessary power cables connected.",
        f'{{"MESSAGE": "{FORGED}',
        f"some collector wrote this: {FORGED}",
        f"[ 9.0] app[7]: segfault at 0 in lib\n       {FORGED}",
    ],
    ids=range(8),
)
def test_a_fault_that_cannot_be_read_or_trusted_is_unknown(lines):
    assert outcome(kernel_log=f"{LOADED}{lines}\n") == ("unknown", None)


FLOODS = (
    "pcieport 0000:{0:02x}:01.0: PCIe Bus Error: severity=Corrected, type=Data Link Layer, (Receiver ID)",
    "EDAC MC0: {0} CE memory read error on DIMM_{0} (channel:2 slot:0 page:0x{1:x} offset:0x0 grain:32)",
    "EDAC MC0: 1 CE memory read error on a line that is cut",
    "nvme nvme{0}: I/O {1} QID 3 timeout, reset controller",
    "python[7]: nvme nvme9: I/O 1 QID 3 timeout, reset controller",
    "NVRM: Xid (PCI:0000:3b:00): 13, pid={1}, name=python, Graphics Exception",
)


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "[{1:5}.000000] ",
        "Dec  9 10:{2} gpu0{0} kernel: ",
        "2026-12-09T10:{2}+0100 gpu0{0} kernel: [{1}.5] ",
        "n{0}: ",
    ],
)
def test_a_flood_gives_the_same_events_as_its_lines_one_by_one(prefix):
    chance = random.Random(1)
    lines = [
        (prefix + chance.choice(FLOODS)).format(chance.randint(1, 2), at, "{:02}:{:02}".format(*divmod(at, 60))) + "\n"
        for at in range(600, 1200)
    ]

    def events(blocks):
        log = SavedLog(registry.log_formats())
        for block in blocks:
            log.add(block)
        return {host: it.log for host, it in log.finish().items()}

    for kept in (lines, [it for it in lines if "is cut" not in it]):
        assert events(["".join(kept)]) == events(kept)
