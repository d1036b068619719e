"""The rules against NVIDIA's own tables."""

import csv

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules import dcgm, xid
from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.named import RULES
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from tests.support.commands import shared_data
from tests.support.saved import outcome


def rows(name):
    with shared_data(f"nvidia/{name}.csv").open() as stream:
        return list(csv.DictReader(stream))


def test_every_xid_has_a_rule_that_agrees():
    actions = {int(row["code"]): row["immediate_action"] for row in rows("xid-actions")}
    assert set(xid.XIDS) == set(actions)
    runbooks = {"RESET_GPU": "gpu_reset", "RESTART_BM": "drain_and_reboot", "IGNORE": None, "RESTART_APP": None}
    # A failed remap is reset by the catalogue, which only postpones it.
    expected = {code: runbooks[action] for code, action in actions.items() if action in runbooks} | {64: "rma"}
    assert {code: xid.XIDS[code].runbook for code in expected} == expected
    assert [code for code in expected if xid.XIDS[code].verdict is Verdict.UNKNOWN] == []
    for_support = [code for code, action in actions.items() if action == "CONTACT_SUPPORT"]
    assert {xid.XIDS[code].verdict for code in for_support} == {Verdict.UNKNOWN}
    assert {xid.XIDS[code].runbook for code, action in actions.items() if not action} == {None}


def test_every_sxid_has_a_rule_that_agrees():
    expected = {int(row["code"]): None if row["class"] == "non-fatal" else "gpu_reset" for row in rows("sxid")}
    assert {code: rule.runbook for code, rule in xid.SXIDS.items()} == expected


@pytest.mark.parametrize("layout", ["before_r575", "r575_on"])
@pytest.mark.parametrize("any_bit", ["0", "1"])
@pytest.mark.parametrize("word", ["Fatal", "Nonfatal"])
def test_every_nvlink5_rule_from_its_log_line(layout, any_bit, word):
    for row in rows("xid-nvlink5-decode"):
        for column, action in (("intrinfo", "immediate_action"), ("action2_intrinfo", "action2")):
            pattern = row[f"{column}_{layout}"]
            if not pattern:
                continue
            source = int(pattern.replace("-", any_bit), 2)
            for status in (row["error_status"] or "0x0").split("/"):
                line = (
                    f"NVRM: Xid (PCI:0000:01:00): {row['xid']}, PART {word} XC0 i0 Link 1 ({source:#010x} {status} 0x0)"
                )
                expected = ("faulty", "gpu_reset") if row[action] == "RESET_GPU" else ("degraded", None)
                assert outcome(kernel_log=line) == expected, row


def test_dcgms_codes_are_its_own_and_no_setup_error_gets_a_repair():
    errors = {int(row["code"]): row for row in rows("dcgm-errors")}
    assert set(dcgm.BY_CODE) <= set(errors)
    repaired = {code for code, name in dcgm.BY_CODE.items() if name and RULES[name].runbook}
    assert [code for code in repaired if errors[code]["severity_4_6"] == "CONFIG"] == []
    assert (errors[80]["name"], errors[118]["name"]) == ("DCGM_FR_ROW_REMAP_FAILURE", "DCGM_FR_SRAM_THRESHOLD")
