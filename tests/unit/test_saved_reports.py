"""nvidia-smi's and DCGM's reports, through the diagnose command."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpu.runbooks.plugins.module_utils.components.nvidia import dcgm, smi
from tests.support.in_process import invoke
from tests.support.saved import XID_119, dcgm_4, diagnose, outcome, smi_xml

HOT = {"temperature/gpu_temp": "90 C"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ("healthy", None)),
        ({"remapped_rows/remapped_row_pending": "Yes"}, ("faulty", "page_retirement")),
        ({"remapped_rows/remapped_row_failure": "Yes"}, ("faulty", "rma")),
        ({"ecc_errors/aggregate/sram_threshold_exceeded": "Yes"}, ("faulty", "rma")),
        ({"ecc_errors/channel_repair_pending": "Yes"}, ("faulty", "gpu_reset")),
        ({"ecc_errors/volatile/sram_uncorrectable_parity": "1"}, ("faulty", "gpu_reset")),
        (
            {"ecc_errors/volatile/single_bit/total": "0", "ecc_errors/volatile/double_bit/total": "1"},
            ("faulty", "gpu_reset"),
        ),
        ({"retired_pages/pending_blacklist": "Yes"}, ("faulty", "page_retirement")),
        ({"gpu_recovery_action": "Reboot"}, ("faulty", "drain_and_reboot")),
        ({"gpu_reset_status/reset_required": "Yes"}, ("faulty", "gpu_reset")),
        ({"gpu_reset_status/reset_required": "Requested functionality has been deprecated"}, ("healthy", None)),
        ({"gpu_recovery_action": "Something New"}, ("unknown", None)),
        ({"temperature/gpu_temp": "GPU is lost"}, ("faulty", "drain_and_reboot")),
        ({"fan_speed": "[GPU requires reset]"}, ("faulty", "gpu_reset")),
        ({"temperature/gpu_temp": "Unknown Error"}, ("unknown", None)),
        ({"fabric/state": "In Progress"}, ("unknown", None)),
        ({"fabric/state": "Completed", "fabric/status": "Timeout"}, ("faulty", "quarantine")),
        ({**HOT, "fan_speed": "100 %"}, ("degraded", "power_cap")),
        ({**HOT, "ecc_errors/volatile/dram_correctable": "5000"}, ("faulty", "rma")),
        ({"ecc_errors/volatile/dram_correctable": "5000"}, ("degraded", None)),
        ({"temperature/gpu_temp": "76 C", "ecc_errors/volatile/dram_correctable": "5000"}, ("degraded", None)),
        ({**HOT, "ecc_errors/volatile/sram_correctable": "5000"}, ("degraded", None)),
        ({**HOT, "ecc_errors/volatile/dram_correctable": "100"}, ("degraded", None)),
        ({"temperature/gpu_temp": ""}, ("unknown", None)),
        ({"fabric/health/incorrect_configuration": "Insufficient Nvlinks"}, ("faulty", "quarantine")),
        ({"processes/name": "x\nUnable to determine the device handle for GPU0000:3B:00.0"}, ("healthy", None)),
        ({"processes/process_info/process_name": "a & <b></process_name></gpu>"}, ("healthy", None)),
    ],
)
def test_what_nvidia_smi_shows(changes, expected):
    assert outcome(smi_xml=smi_xml({}, changes, {})) == expected


@pytest.mark.parametrize(
    ("text", "runbook"),
    [
        ("Unable to determine the device handle for GPU0000:5D:00.0: Unknown Error\n", "drain_and_reboot"),
        (
            f"Unable to determine the device handle for GPU2: 0000:5D:00.0: Unknown Error\n{smi_xml({})}",
            "drain_and_reboot",
        ),
        ("Failed to initialize NVML: Driver/library version mismatch\n", "driver_reload"),
    ],
)
def test_nvidia_smis_own_errors_are_evidence(text, runbook):
    assert outcome(smi_xml=text) == ("faulty", runbook)


@pytest.mark.parametrize(
    ("tests", "expected"),
    [
        ({"software": "Pass", "memory": "Pass"}, ("healthy", None)),
        ({"software": "Pass", "memory": "Skip"}, ("unknown", None)),
        ({"software": "Pass", "memory": "Not Run"}, ("unknown", None)),
        ({"software": "Pass", "memory": ("Pass", 56)}, ("unknown", None)),
        ({"software": "Pass", "eud": "Skip"}, ("degraded", None)),
        ({"eud": "Skip"}, ("unknown", None)),
        ({"software": ("Fail", 29)}, ("degraded", None)),
        ({"software": ("Fail", 29, 80)}, ("faulty", "rma")),
        ({"memory": ("Fail", 58)}, ("faulty", "quarantine")),
        ({"memory": ("Fail", 999)}, ("faulty", None)),
        ({"pcie": "Fail"}, ("faulty", None)),
        ({"pcie": "Fine"}, ("error", None)),
        ({}, ("error", None)),
    ],
)
def test_what_dcgm_shows(tests, expected):
    assert outcome(dcgm_diag=dcgm_4(**tests)) == expected


def test_an_error_that_only_dcgms_summary_has_counts():
    report = json.loads(dcgm_4(software="Pass"))
    summary = {"status": "Fail", "warnings": [{"error_id": 15, "warning": "switch"}]}
    report["DCGM Diagnostic"]["test_categories"][0]["tests"][0]["test_summary"] = summary
    assert outcome(dcgm_diag=json.dumps(report)) == ("faulty", "gpu_reset")


def test_a_diagnostic_that_did_not_start_says_why():
    _, answer = diagnose(dcgm_diag=json.dumps({"DCGM GPU Diagnostic": {"runtime_error": "already running"}}))
    assert (answer["verdict"], "already running" in answer["findings"][0]["message"]) == ("unknown", True)


def test_three_files_are_read_as_one_node():
    status, answer = diagnose(kernel_log=XID_119, smi_xml=smi_xml({}, {}), dcgm_diag=dcgm_4(memory=("Fail", 58)))
    assert (status, answer["runbook"], answer["confidence"]) == (1, "gpu_reset", "high")
    assert [(it["rule"], it["gpu"]) for it in answer["findings"]] == [
        ("xid_119", "0000:3b:00"),
        ("dcgm_hardware", "0000:3b:00"),
    ]
    assert [(gpu["uuid"], gpu["pci"]) for gpu in answer["gpus"]] == [("GPU-0", "0000:3b:00"), ("GPU-1", "0000:3c:00")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("option", "text"), [("smi_xml", smi_xml(HOT)), ("dcgm_diag", dcgm_4(memory="Skip"))], ids=["smi", "dcgm"]
)
def test_a_report_as_people_save_it(option, text, encoding):
    pasted = f"root@gpu01:~# {option}\n```\n{text}\n```\nthanks\n".replace("\n", "\r\n").encode(encoding)
    assert diagnose(**{option: pasted}) == diagnose(**{option: text})


@pytest.mark.parametrize(
    ("files", "saying"),
    [
        ({}, "name a node"),
        ({"smi_xml": ""}, "not the output of `nvidia-smi -q -x`"),
        ({"smi_xml": smi_xml({})[:-30]}, "cut off"),
        ({"smi_xml": smi_xml({}) * 2}, "several reports"),
        ({"smi_xml": smi_xml()}, "lists no GPU"),
        ({"smi_xml": smi_xml({"serial": "&bomb;"})}, "broken near line"),
        ({"smi_xml": " " * (16 << 20) + smi_xml({})}, "larger than 16 MiB"),
        ({"dcgm_diag": "Usage: dcgmi"}, "not the output of `dcgmi diag -j`"),
        ({"dcgm_diag": dcgm_4(software="Pass")[:-1]}, "cut off"),
        ({"dcgm_diag": dcgm_4(software="Pass") + dcgm_4(software="Fail")}, "several reports"),
        ({"dcgm_diag": '{"a":' * 100_000}, "shape"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_with_its_cause(files, saying):
    status, answer = diagnose(**files)
    assert (status, saying in answer["error"]) == (2, True), answer


@given(st.data())
def test_no_cut_report_is_read(data):
    for text, read in (
        (smi_xml({}, {}), smi.parse),
        (dcgm_4(software="Pass"), lambda it: dcgm.parse_diag_json(it, {})),
    ):
        with pytest.raises(ValueError, match=r"cut off|not the output"):
            read(text[: data.draw(st.integers(0, len(text.rstrip()) - 1))])


@given(st.text(st.characters(exclude_characters="<&", categories=("L", "N", "P", "Zs")), max_size=30))
def test_a_value_that_is_not_understood_is_unread_and_never_a_pass(text):
    with contextlib.suppress(ValueError):
        (gpu,) = smi.parse(smi_xml({"remapped_rows/remapped_row_pending": f"?{text}"})).gpus
        assert (gpu.remap_pending, "remap_pending" in gpu.unread) == (None, True)


KEYS = st.sampled_from(["test_categories", "tests", "results", "name", "status", "warnings", "gpu_ids", "test_summary"])
SCALARS = st.none() | st.integers() | st.sampled_from(["Pass", "Fail", ""])


@given(st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner)))
def test_json_of_any_shape_gives_results_or_a_clear_error(shape):
    with contextlib.suppress(ValueError):
        assert dcgm.parse_diag_json(json.dumps({"DCGM Diagnostic": shape}), {})


def test_the_screen_has_the_table_the_timeline_and_the_verdict_and_runs_no_markup(tmp_path):
    (tmp_path / "log").write_text(f"[ 9.5] {XID_119} [bold]\x1b[2J\n")
    (tmp_path / "xml").write_text(smi_xml(*[{}] * 8))
    shown = invoke("diagnose", "--kernel-log", "log", "--smi-xml", "xml").stdout
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert {"0 0000:3b:00 40 faulty", "9.5 GPU 0 (0000:3b:00) Xid 119", "Next: Run gpu_reset."} <= set(lines)
    assert ("[bold]" in shown, "\x1b" in shown, len(lines) <= 24) == (True, False, True)


def test_a_small_report_that_stands_for_very_much_is_refused():
    result = {"status": "Fail", "gpu_ids": list(range(101)), "warnings": ["hot"] * 100}
    diagnostic = {"DCGM Diagnostic": {"test_categories": [{"tests": [{"name": "memory", "results": [result]}]}]}}
    assert "more than 10,000 results" in diagnose(dcgm_diag=json.dumps(diagnostic))[1]["error"]
    assert "more than 1,000,000 tags" in diagnose(smi_xml=smi_xml({"fan_speed": "<a/>" * 10**6}))[1]["error"]


@pytest.mark.parametrize(("serials", "blamed"), [("0011", "0000:3c:00"), ("1100", None), ("1023", "0000:3c:00")])
def test_a_serial_that_two_gpus_share_does_not_blame_the_other_one(serials, blamed):
    gpus = smi_xml(*({"serial": f"165000{digit}"} for digit in serials))
    _, answer = diagnose(smi_xml=gpus, dcgm_diag=dcgm_4(software=("Fail", 80)))
    assert (answer["runbook"], answer["findings"][0]["gpu"]) == ("rma", blamed or "1")
