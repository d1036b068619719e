"""The files that tickets hold: bug reports, nvidia-smi's text, dcgmi's table, packed files, logs of many hosts."""

import bz2
import gzip
import json

import pytest

from gpu_runbooks.cli import diagnose as command
from tests.support.in_process import invoke
from tests.support.saved import LOADED, XID_119, dcgm_4, diagnose, outcome, smi_xml

XID_79 = "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."
OPTIONS = ("kernel_log", "bug_report", "smi_xml", "smi_text", "dcgm_diag")
GPU = """\
GPU 00000000:{bus}:00.0
    Product Name                          : NVIDIA H100 80GB HBM3
    Serial Number                         : 16500{bus}
    GPU UUID                              : GPU-{bus}
    GPU Recovery Action                   : None
    Clocks Event Reasons
        HW Slowdown                       : Not Active
            HW Power Brake Slowdown       : Not Active
    ECC Errors
        Volatile
            SRAM Uncorrectable SEC-DED    : 0
            DRAM Uncorrectable            : 0
        Aggregate
            SRAM Threshold Exceeded       : No
        Channel Repair Pending            : No
    Retired Pages
        Pending Page Blacklist            : N/A
    Remapped Rows
        Pending                           : No
        Remapping Failure Occurred        : No
        Bank Remap Availability Histogram
            None                          : 0 bank(s)
    Temperature
        GPU Current Temp                  : 36 C
    Fabric
        State                             : Completed
        Status                            : Success
    Processes
        Process ID                        : 4711
            Name                          : python

"""


def smi_text(label="", value=""):
    """Two GPUs. The second has that value."""
    second = GPU.format(bus="5D")
    line = next(it for it in second.splitlines() if label in it and ": " in it)
    second = second.replace(line, f"{line.partition(': ')[0]}: {value}" if label else line)
    return f"\n==============NVSMI LOG==============\n\nAttached GPUs       : 2\n{GPU.format(bus='3B')}{second}"


def bug_report(smi=None, dmesg=LOADED, files="", earlier="", end="End of NVIDIA bug report log file.\n"):
    sections = (
        "Start of NVIDIA bug report log file.  Please include this file\n\nuname: Linux gpu07 6.8.0 #1 SMP x86_64\n",
        f"*** /var/log/nvidia-installer.log\n-> Kernel messages:\n[ 9.0] {XID_79}\n",
        f"Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\n{files}\n"
        f"  journalctl -b -1:\n{earlier}",
        f"dmesg:\n\n{dmesg}",
        f"/usr/bin/nvidia-smi --query\n{smi_text() if smi is None else smi}",
        "/usr/bin/nvidia-smi --query --unit\n\n==============NVSMI LOG==============\n\nHIC Info        : N/A\n"
        * (smi != ""),
        end,
    )
    # The script appends each section as a gzip stream of its own.
    return b"".join(gzip.compress(f"{'_' * 44}\n\n{it}\n".encode()) for it in sections)


def table(*rows):
    lines = [
        f"| {label:<25} | {cell:<46} |" if cell else f"+-----  {label}  ------+{'-' * 48}+" for label, cell in rows
    ]
    border = f"+{'-' * 27}+{'-' * 48}+"
    return "\n".join(
        (border, f"| Diagnostic{' ' * 16}| Result{' ' * 41}|", border.replace("-", "="), *lines, border, "")
    )


@pytest.mark.parametrize(
    ("label", "value", "rule"),
    [
        ("Remapping Failure", "Yes", "remap_failure"),
        ("    Pending    ", "Yes", "remap_pending"),
        ("Page Blacklist", "Yes", "retirement_pending"),
        ("Channel Repair", "Yes", "repair_pending"),
        ("SRAM Threshold", "Yes", "sram_threshold"),
        ("SEC-DED", "1", "ecc_uncorrectable"),
        ("Recovery Action", "Reboot", "recovery_action"),
        ("Power Brake", "Active", "power_brake"),
        ("None    ", "1 bank(s)", "spares_exhausted"),
        ("Current Temp", "GPU is lost", "gpu_lost"),
        ("Status", "Insufficient Resources", "fabric"),
    ],
)
def test_each_alarm_in_the_text_of_nvidia_smi(label, value, rule):
    assert outcome(smi_text=smi_text()) == ("healthy", None)
    first = diagnose(smi_text=smi_text(label, value))[1]["findings"][0]
    assert (first["rule"], first["gpu"]) == (rule, "0000:5d:00")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: "$ nvidia-smi -q" + text.replace("\n", "\n> "),
        lambda text: text.replace("\n", "\n    ").replace("  :", " \xa0:"),
    ],
)
def test_a_report_as_people_save_it(save):
    text = smi_text("Remapping Failure", "Yes")
    assert diagnose(smi_text=save(text)) == diagnose(smi_text=text)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (smi_text() * 2, "several reports"),
        (smi_text().replace("\n    ", "\n").replace("\n    ", "\n").replace("\n    ", "\n"), "indentation"),
    ],
)
def test_a_text_that_cannot_be_trusted_is_refused(text, error):
    status, answer = diagnose(smi_text=text)
    assert (status, error in answer["error"]) == (2, True)


def test_a_text_that_is_cut_off_is_never_healthy():
    text = smi_text("Remapping Failure", "Yes")
    assert all(outcome(smi_text=text[:end])[0] != "healthy" for end in range(0, len(text), 97))


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    ("content", "runbook"),
    [
        (gzip.compress(f"[ 9.0] {XID_79}\n".encode(), mtime=0), "drain_and_reboot"),
        (bug_report(smi_text("Remapping Failure", "Yes")), "rma"),
        (smi_text("Remapping Failure", "Yes"), "rma"),
        (f"{LOADED}$ nvidia-smi -q{smi_text('Remapping Failure', 'Yes')}", "rma"),
        (f"{smi_text()}$ dmesg\n[ 9.0] {XID_79}\n", "drain_and_reboot"),
        (smi_xml({"remapped_rows/remapped_row_failure": "Yes"}), "rma"),
        (dcgm_4(memory=("Fail", 80)), "rma"),
        (table(("Deployment", ""), ("Inforom", "Fail")), "quarantine"),
        (f"[ 9.0] {XID_79}\n{table(('Hardware', ''), ('memory', 'Pass'))}", "drain_and_reboot"),
        (f"{smi_xml({})}\n[ 9.0] {XID_79}\n", "drain_and_reboot"),
        (LOADED * 4000 + table(("Deployment", ""), ("Inforom", "Fail")), "quarantine"),
        (f"{LOADED}{dcgm_4(memory=('Fail', 80))}", "rma"),
        (smi_text() + table(("Deployment", ""), ("Inforom", "Fail")), "quarantine"),
    ],
    ids=range(13),
)
def test_a_file_is_read_as_what_it_is_under_any_option(option, content, runbook):
    assert outcome(**{option: content}) == ("faulty", runbook)


def test_a_long_log_that_ends_in_a_report_names_the_option_that_reads_both():
    text = LOADED * 5000 + smi_text("Remapping Failure", "Yes")
    assert "--bug-report" in diagnose(kernel_log=text)[1]["error"]
    assert outcome(bug_report=text) == ("faulty", "rma")


def test_a_bug_report_counts_an_xid_once_and_ignores_the_installers_log():
    assert outcome(bug_report=bug_report()) == ("healthy", None)
    _, answer = diagnose(
        bug_report=bug_report(dmesg=f"[ 9.0] {XID_119}\n" * 2, files=f"Mar 1 10:00:00 gpu07 kernel: {XID_119}\n" * 2)
    )
    assert [(it["code"], it["count"], it["host"]) for it in answer["events"]] == [(119, 2, "gpu07")]
    assert (answer["runbook"], len(answer["gpus"])) == ("gpu_reset", 2)


@pytest.mark.parametrize(("code", "expected"), [(79, ("degraded", None)), (64, ("faulty", "rma"))])
def test_a_fault_before_the_last_reboot_asks_for_no_second_reboot(code, expected):
    line = f"Mar 1 10:00:00 gpu07 kernel: NVRM: Xid (PCI:0000:3b:00): {code}, said\n"
    assert outcome(bug_report=bug_report(files=line, earlier=line)) == expected
    assert outcome(bug_report=bug_report(files=line))[0] == "faulty"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ({"smi": ""}, ("healthy", None)),
        ({"smi": "", "end": ""}, ("unknown", None)),
        ({"smi": "No devices were found\n"}, ("unknown", None)),
        ({"files": f"[ 9.0] {XID_79}\n{LOADED}"}, ("degraded", None)),
        ({"earlier": "[ 9.0] pcieport 0000:97:01.0: DPC: unmasked uncorrectable error detected\n"}, ("degraded", None)),
        (
            {"smi": "Unable to determine the device handle for GPU0000:5D:00.0: Unknown Error\n"},
            ("faulty", "drain_and_reboot"),
        ),
        ({"dmesg": "[ 9.0] nvme nvme1: Removing after probe failure status: -19\n"}, ("faulty", "rma")),
    ],
)
def test_a_bug_report_of_a_node_in_trouble(parts, expected):
    assert outcome(bug_report=bug_report(**parts)) == expected


FAILED = "GPU 3 had uncorrectable memory errors and row remapping failed."
VERSION = (("Metadata", ""), ("DCGM Version", "4.2.3"))


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("Deployment", ""), ("Denylist", "Pass"), ("Hardware", ""), ("GPU Memory", "Pass - All")], []),
        ([("Deployment", ""), ("Persistence Mode", "Fail"), ("Error", "It is off")], [("dcgm_setup", None)]),
        (
            [("Stress", ""), ("Targeted Power", "Fail - GPU: 0"), ("Warning", "Enforced power limit on GPU 0 is low")],
            [("dcgm_setup", "0")],
        ),
        ([("Integration", ""), ("PCIe", "Pass - GPUs: 0, 2"), ("", "Fail - GPU: 1")], [("dcgm_failed", "1")]),
        (
            [("Deployment", ""), ("Page Retirement/Row Remap", "Fail"), ("Error", FAILED[:45]), ("", FAILED[45:])],
            [("remap_failure", "3")],
        ),
        (
            [
                ("Deployment", ""),
                ("software", "Fail"),
                ("", "GPU2: Pass"),
                ("", "GPU3: Fail"),
                ("Warning: GPU3", FAILED[:45]),
                ("", FAILED[45:]),
                ("", "GPU4: Pass"),
            ],
            [("remap_failure", "3")],
        ),
        ([("Hardware", ""), ("memory", "Skip"), ("", "GPU0: Not Run")], [("", None)]),
    ],
)
def test_the_table_of_dcgmi(rows, expected):
    _, answer = diagnose(dcgm_diag=f"Successfully ran diagnostic for group.\n{table(*VERSION, *rows)}")
    assert [(it["rule"], it["gpu"]) for it in answer["findings"]] == expected


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (table(("Hardware", ""), ("memory", "Pass"))[:-80], "cut off"),
        (table(("Hardware", ""), ("memory", "Maybe")), "unknown status"),
        (gzip.compress(LOADED.encode() * 99, mtime=0)[:-20], "cut off"),
        (bz2.compress(LOADED.encode()), "bzip2"),
        (gzip.compress(b"\n" * 3 * 1024**2, mtime=0), "more than 2 MiB"),
        (bug_report() * 2, "several reports"),
        (LOADED + smi_text().replace("\n", "\ngpu01: "), "a host's name before each line"),
        (gzip.compress(b"dmesg.txt".ljust(257, b"\0") + b"ustar", mtime=0), "packed with tar"),
    ],
    ids=range(8),
)
def test_a_damaged_or_huge_file_is_refused(monkeypatch, content, error):
    monkeypatch.setattr(command, "_MAX_UNPACKED_MIB", 2)
    status, answer = diagnose(kernel_log=content)
    assert (status, error in answer["error"]) == (2, True), answer


LINES = [("gpu01", XID_79), ("gpu02", XID_119), ("gpu03", LOADED.partition("] ")[2].strip()), ("gpu02", XID_119)]
HOST_FORMS = {
    "syslog": lambda host, text: f"Mar  1 10:00:00 {host} kernel: [ 9.0] {text}",
    "iso": lambda host, text: f"2026-03-01T10:00:00+00:00 {host} kernel: {text}",
    "pdsh": lambda host, text: f"{host}: [ 9.0] {text}",
    "dshbak": lambda host, text: f"{'-' * 16}\n{host}\n{'-' * 16}\n[ 9.0] {text}",
    "journal": lambda host, text: json.dumps({"_HOSTNAME": host, "MESSAGE": text}),
}


@pytest.mark.parametrize("form", HOST_FORMS)
def test_a_log_of_several_hosts_gives_a_verdict_for_each(form):
    status, answer = diagnose(kernel_log="".join(f"{HOST_FORMS[form](*it)}\n" for it in LINES))
    assert {it["node"]: it["runbook"] for it in answer["nodes"]} == {
        "gpu01": "drain_and_reboot",
        "gpu02": "gpu_reset",
        "gpu03": None,
    }
    assert [(it["host"], it["code"], it["count"]) for it in answer["events"]] == [("gpu01", 79, 1), ("gpu02", 119, 2)]
    assert (status, answer["verdict"]) == (1, "faulty")
    assert "3 nodes: 2 faulty, 1 healthy" in invoke("diagnose", "--kernel-log", "kernel_log").stdout


@pytest.mark.parametrize("form", ["syslog", "pdsh", "dshbak"])
def test_a_host_with_no_word_of_its_gpus_is_unknown(form):
    _, answer = diagnose(kernel_log="".join(f"{HOST_FORMS[form](*it)}\n" for it in (LINES[2], ("gpu09", "eth0: up"))))
    assert {it["node"]: it["verdict"] for it in answer["nodes"]} == {"gpu03": "healthy", "gpu09": "unknown"}


def test_hosts_with_the_same_output_share_a_heading():
    _, answer = diagnose(kernel_log=f"{'-' * 15}\ngpu[01-02] (2)\n{'-' * 15}\n[ 9.0] {XID_79}\n")
    assert [it["host"] for it in answer["events"]] == ["gpu01", "gpu02"]


@pytest.mark.parametrize("first", ["localhost", "gpu01.example.org"])
def test_one_host_under_two_names_is_one(first):
    _, answer = diagnose(kernel_log="".join(f"{HOST_FORMS['syslog'](it, XID_79)}\n" for it in (first, "gpu01")))
    assert ("nodes" in answer, len(answer["events"])) == (False, 1)


def test_a_report_of_one_node_is_not_mixed_into_a_log_of_several():
    log = "".join(f"{HOST_FORMS['pdsh'](*it)}\n" for it in LINES)
    assert "several hosts" in diagnose(kernel_log=log, smi_text=smi_text())[1]["error"]
    assert "with --kernel-log" in diagnose(bug_report=log)[1]["error"]


def test_a_host_that_pdsh_could_not_reach_is_unknown():
    _, answer = diagnose(kernel_log=f"4u-01: {LOADED}4u-02: ssh: connect to host 4u-02 port 22: No route to host\n")
    assert {it["node"]: it["verdict"] for it in answer["nodes"]} == {"4u-01": "healthy", "4u-02": "unknown"}
