import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.evidence import kernel_log, pci
from ansible_collections.gpu.runbooks.plugins.module_utils.evidence.kernel_log import Message


def events(*messages):
    log = kernel_log.fold(Message(*message) for message in enumerate(messages))
    return [(it.kind, it.code, it.pci, it.qualifier) for it in log.events]


@pytest.mark.parametrize(
    ("message", "event"),
    [
        ("NVRM: Xid (PCI:0000:3B:00): 119, pid=1, name=a b, Timeout", ("xid", 119, "0000:3b:00", "")),
        ("NVRM: Xid (0004:01:00): 8, Channel 1", ("xid", 8, "0004:01:00", "")),
        ("NVRM: Xid (PCI:0000:3b:00 GPU-I:01 GPU-CI:00): 94, Contained", ("xid", 94, "0000:3b:00", "")),
        (
            "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot)",
            ("xid", 154, "0000:3b:00", "2"),
        ),
        (
            "NVRM: Xid (PCI:0000:3b:00): 145, RLW_CTRL  Nonfatal  XC0 i0 Link 02 (0x00000003 0x80000000)",
            ("xid", 145, "0000:3b:00", "nonfatal"),
        ),
        ("nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 11001, Fatal, Link 1", ("sxid", 11001, "0000:c1:00", "fatal")),
        ("NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", ("fallen_off_bus", None, "0000:3b:00", "")),
        ("NVRM: GPU at 0000:01:00.0 has fallen off the bus.", ("fallen_off_bus", None, "0000:01:00", "")),
        ("NVRM: Xid (PCI:0009:01:00): 149, NETIR_INT  Fatal   XC0 i0 Link -1", ("xid", 149, "0009:01:00", "fatal")),
        ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x1:0x2:3)", ("init_failed", None, "0000:3b:00", "")),
    ],
)
def test_each_form(message, event):
    assert events(message) == [event]


def test_the_three_line_form_whole_or_in_parts():
    lines = [
        "NVRM: The NVIDIA GPU 0000:3b:00.0",
        "NVRM: (PCI ID: 10de:2330) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    ]
    assert events(*lines) == events("\n".join(lines)) == [("fallen_off_bus", None, "0000:3b:00", "")]
    assert events(lines[0], "NVRM: (PCI ID: 10de:0ff2) installed in this system is not supported") == []


@pytest.mark.parametrize("lines", [(0, 1, 0, 1), (0, 0), (1, 1), (1, 0, 1)])
def test_a_failed_start_counts_once_although_it_has_two_lines(lines):
    texts = ("RmInitAdapter failed! (0x25:0x40:1470)", "rm_init_adapter failed, device minor number 6")
    (event,) = kernel_log.fold(
        Message(at, f"NVRM: GPU 0000:b5:00.0: {texts[it]}") for at, it in enumerate(lines)
    ).events
    assert event.count == 2


def test_repeats_fold_into_one_event():
    (event,) = kernel_log.fold(Message(at, f"NVRM: Xid (PCI:0000:3b:00): 95, pid={at}") for at in range(5, 5005)).events
    assert (event.first, event.last, event.count) == (5, 5004, 5000)


@given(st.text(max_size=40))
def test_text_that_a_user_chose_forges_nothing(noise):
    forged = f"{noise}NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
    found = events(f"NVRM: Xid (PCI:0000:18:00): 13, pid=1, name={forged}", f"audit: name={forged}")
    assert found == [("xid", 13, "0000:18:00", "")]


def test_the_ring_buffer_and_the_journal_give_the_same_event(tmp_path, monkeypatch):
    message = "NVRM: Xid (PCI:0000:3b:00): 62, halted"
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/kmsg").write_text(f"4,9,1500,-,caller=T1;{message}\n SUBSYSTEM=pci\n6,10,1700,-;eth0: up\n")
    monkeypatch.setenv("GPU_RUNBOOKS_ROOT", str(tmp_path))
    entry = {"MESSAGE": list(message.encode()), "_SOURCE_MONOTONIC_TIMESTAMP": "1500"}
    log = kernel_log.merge([*kernel_log.read_ring(), kernel_log.fold([kernel_log.journal_message(entry)])])
    assert (log.position, [(it.code, it.last, it.count) for it in log.events]) == (1700, [(62, 1500, 1)])


@given(st.integers(0, 0xFFFF), st.integers(0, 255), st.integers(0, 31))
def test_the_kernels_and_nvmls_addresses_agree(domain, bus, device):
    short = f"{domain:04x}:{bus:02x}:{device:02x}"
    assert pci.address(f"{domain:08X}:{bus:02X}:{device:02X}.0") == pci.address(short) == short
