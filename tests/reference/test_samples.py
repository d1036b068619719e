"""Output from real machines and from other projects' tests."""

import json

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model import job
from tests.support.commands import shared_data
from tests.support.saved import diagnose, outcome

RUNBOOKS = {
    "gpu_reset": ("xid48", "xid62", "xid74", "xid95", "xid109", "xid119", "xid120",
                  "xid140", "xid143", "xid149", "xid154", "sxid20034", "sxid24007"),
    "drain_and_reboot": ("xid79", "fallen", "init"),
    "rma": ("xid64",),
}  # fmt: skip


def test_every_kernel_line():
    for sample in map(json.loads, shared_data("kernel-lines.jsonl").read_text().splitlines()):
        _, answer = diagnose(kernel_log=sample["text"])
        kind = sample["id"].partition("-")[0]
        assert [{key: it[key] for key in ("kind", "code", "pci")} for it in answer["events"]] == sample["expect"]
        assert answer["runbook"] == next((name for name, kinds in RUNBOOKS.items() if kind in kinds), None), sample[
            "id"
        ]
        assert kind != "other" or answer["verdict"] == "unknown"


@pytest.mark.parametrize(
    ("name", "gpus", "expected"),
    [
        ("nvidia-a100", 1, ("healthy", None)),
        ("nvidia-gb200", 4, ("healthy", None)),
        ("nvidia-h100", 8, ("healthy", None)),
        ("nvidia-t4", 1, ("healthy", None)),
        ("pai-out_of_order", 4, ("healthy", None)),
        ("telegraf-a100-sxm4-v12", 1, ("degraded", None)),  # It lists one of its four GPUs.
        ("telegraf-gtx-1660-ti", 1, ("healthy", None)),
        ("telegraf-rtx-3080-v13", 1, ("healthy", None)),
        ("mock-nvml/qx-gb200-fabric-degraded", 2, ("faulty", "quarantine")),
        ("mock-nvml/qx-gb200-lost", 2, ("faulty", "rma")),
    ],
)
def test_every_nvidia_smi_report(name, gpus, expected):
    _, answer = diagnose(smi_xml=shared_data(f"smi-xml/{name}.xml"))
    assert (len(answer["gpus"]), (answer["verdict"], answer["runbook"])) == (gpus, expected)
    assert "mock" in name or [gpu["unread"] for gpu in answer["gpus"]] == [{}] * gpus


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("v3-gcm-pass.json", "healthy"),
        ("v3-gcm-warn.json", "degraded"),
        ("v3-gcm-fail.json", "degraded"),
        ("v3-nvvs-8gpu-pass-with-banner.txt", "healthy"),
        ("v3-nvvs-per-gpu-fixture.json", "faulty"),
        ("v4-gb10-level1.json", "degraded"),
        ("v4-gb10-level2-plugins-allowed.json", "degraded"),
        ("v4-gb10-level2-plugins-gated.json", "unknown"),
        ("v4-gb10-level2-partial-skip.json", "unknown"),
        ("v4-schema.json", "error"),
    ],
)
def test_every_dcgm_report(name, verdict):
    assert outcome(dcgm_diag=shared_data(f"dcgm-diag/{name}")) == (verdict, None)


def test_a_real_clusters_node_lists():
    rows = [line.split("|#") for line in shared_data("slurm/gcm-squeue.txt").read_text().splitlines()]
    running = [row for row in rows if row[9] == "RUNNING"]
    assert [(int(row[12]), len(list(job.expand_hostlist(row[15])))) for row in running] == [(1, 1), (1, 1), (32, 32)]


def test_every_fault_of_the_whole_node():
    for sample in map(json.loads, shared_data("node-faults.jsonl").read_text().splitlines()):
        _, answer = diagnose(kernel_log=sample["text"])
        is_faulty, component = sample["expect"]["node_at_fault"], sample["expect"]["component"]
        assert answer["verdict"] in (["faulty"] if is_faulty else ["healthy", "degraded"]), sample["id"]
        assert component in (answer["findings"][0]["component"], "none"), sample["id"]


@pytest.mark.parametrize(
    ("name", "verdict", "rules"),
    [("h100-one-throttled", "faulty", ["power_brake", "thermal_slowdown"]), ("rtx4090-unknown-error", "healthy", [])],
)
def test_the_text_of_nvidia_smi(name, verdict, rules):
    _, answer = diagnose(smi_text=shared_data(f"smi-text/{name}.txt"))
    assert (answer["verdict"], [it["rule"] for it in answer["findings"]], len(answer["gpus"])) == (verdict, rules, 8)
    assert all(it["temperature"] and it["power_mw"] and it["pcie_width"] and not it["unread"] for it in answer["gpus"])
