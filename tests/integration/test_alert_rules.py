"""Each rule in promtool: series that raise it, and near misses that must not. Every case is a node of its own."""

import json
import os
import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.rules.xid import for_xid
from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Verdict
from ansible_collections.gpu.runbooks.plugins.module_utils.schedulers.kubectl import STARTUP
from tests.support.commands import ROOT, execute, until
from tests.support.dashboards import DASHBOARDS
from tests.support.exporter import RENAMED, renamed
from tests.support.prometheus import RECEIVER, RULES
from tests.support.promtool import expect, passes, shipped_groups
from tests.support.servers import Daemons, free_port, listens

# Each exporter's host label, and whether it has the names of 4.9.
EXPORTERS = {"old": ("Hostname", False), "4.8": ("hostname", False), "4.9": ("hostname", True)}
XID_COUNT = "DCGM_EXP_XID_ERRORS_COUNT"
EVENTS, SBE, ENERGY = "CLOCKS_EVENT_REASONS", "ECC_SBE_VOL_TOTAL", "TOTAL_ENERGY_CONSUMPTION"
DRAM, TENSOR = "DCGM_FI_PROF_DRAM_ACTIVE", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"
FLITS, DATA_LINK, RECEIVED = "NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", "NVLINK_ERROR_DL_CRC", "NVLINK_COUNT_RX_ERRORS"
JOB_1, JOB_2 = ' hpc_job="1"', ' hpc_job="2"'


@dataclass
class Node:
    """Keys are a metric and, after a space, more labels. A number stays as it is throughout."""

    gpu: dict
    # For each of the other GPUs.
    peers: dict = field(default_factory=dict)
    # Seconds or minutes, where the alert is due before the end.
    at: str = ""
    gpus: int = 8


def xid(code):
    return Node({f'{XID_COUNT} xid="{code}"': "_x11 1x29 stale"}, at="2m")


def busy(metric, own, peers, **more):
    return Node({"GPU_UTIL": 98, metric: own}, {"GPU_UTIL": 98, metric: peers}, **more)


# An alert: the nodes that raise it, and those that never do.
IN_SECONDS = {
    "GpuXidFallenOffBus": ([xid(79)], [xid(179), Node({XID_COUNT: 0, "XID_ERRORS": 79})]),
    "GpuXidHardware": (
        [
            xid(119),
            Node({f'{XID_COUNT} xid="119"': 1, f'{XID_COUNT} xid="45"': 3, "XID_ERRORS": 45}),
            Node({"XID_ERRORS": "0x11 119x60"}, at="2m"),
            Node({'XID_ERRORS err_code="13"': "13x39 stale", 'XID_ERRORS err_code="119"': "_x40 119x20"}),
        ],
        [xid(13), Node({XID_COUNT: 0, "XID_ERRORS": 119}), Node({"XID_ERRORS": 0})],
    ),
    "GpuXidMemory": ([xid(48)], [xid(94)]),
    "GpuXidRemapFailed": ([xid(64)], [xid(63)]),
    "GpuXidNvlink": ([xid(74)], [xid(137)]),
    "GpuXidApplication": ([Node(xid(31).gpu)], [xid(119)]),
    "GpuXidOther": ([xid(94), xid(999)], [xid(13), xid(79), xid(0)]),
    "GpuEccUncorrectable": (
        [
            Node({"ECC_DBE_VOL_TOTAL": "0x11 1x60"}, at="2m"),
            Node({"ECC_DBE_VOL_TOTAL" + JOB_1: "0x11 stale", "ECC_DBE_VOL_TOTAL": "_x12 1x60"}, at="2m"),
        ],
        [Node({"ECC_DBE_VOL_TOTAL": 2}), Node({"ECC_DBE_VOL_TOTAL": "2x11 0x60"})],
    ),
    "GpuRemapPending": ([Node({"ROW_REMAP_PENDING": 1}, at="0s")], [Node({"ROW_REMAP_PENDING": 0})]),
    "GpuRemapFailed": ([Node({"ROW_REMAP_FAILURE": 1}, at="0s")], [Node({"ROW_REMAP_FAILURE": 0})]),
    "GpuRetirementPending": ([Node({"RETIRED_PENDING": 1}, at="0s")], [Node({"RETIRED_PENDING": 0})]),
    "GpuMissing": (
        [Node({"GPU_TEMP": "40x5 stale"}, {"GPU_TEMP": 40}, at="80s")],
        [
            Node({"GPU_TEMP": "40x5 stale 40x60"}, {"GPU_TEMP": 40}),
            Node({"GPU_TEMP": "40x5 stale"}, {"GPU_TEMP": "40x5 stale"}),
            Node({"GPU_TEMP" + JOB_1: "40x5 stale", "GPU_TEMP": "_x6 40x60"}, {"GPU_TEMP": 40}),
        ],
    ),
    "GpuExporterDown": ([Node({"up": "1x5 0x60"}, at="80s")], [Node({"up": "1x5 0 0 1x60"})]),
    "GpuExporterEmpty": ([Node({"up": 1}, at="20s")], [Node({"up": 1, "GPU_TEMP": "_ 40x60"}), Node({"up": 0})]),
    "GpuOverheating": ([Node({EVENTS: 0x48}, at="20s")], [Node({EVENTS: 0xBF}), Node({EVENTS: "0 72 0x60"})]),
    "GpuThermalThrottling": ([Node({EVENTS: 0x24})], [Node({EVENTS: 0x04}), Node({EVENTS: "32x12 0x60"})]),
    "GpuPowerBrake": ([Node({EVENTS: 0x88}), Node({EVENTS: 0x08})], [Node({EVENTS: 0x48}), Node({EVENTS: 0x05})]),
    "GpuHot": ([Node({"GPU_TEMP": 85})], [Node({"GPU_TEMP": 84}), Node({"GPU_TEMP": "90x6 70x60"})]),
    "GpuMemoryHot": ([Node({"MEMORY_TEMP": 92})], [Node({"MEMORY_TEMP": 91})]),
    "GpuRetirementAtLimit": (
        [Node({"RETIRED_SBE": 60, "RETIRED_DBE": 3})],
        [Node({"RETIRED_SBE": 60, "RETIRED_DBE": 2})],
    ),
    "GpuFabricDown": (
        [Node({"FABRIC_MANAGER_STATUS": status}) for status in (2, 4)],
        [Node({"FABRIC_MANAGER_STATUS": status}) for status in (0, 1, 3, "2x12 3x60")],
    ),
    "GpuMetricsFrozen": (
        [Node({ENERGY: "1+7x6 43x60"})],
        [Node({ENERGY: "1+7x60"}), Node({ENERGY: 0}), Node({ENERGY: "1+7x20 stale"})],
    ),
    "GpuRunbooksDown": ([Node({"service_up": "1 0x60"}), Node({"service_up": "1 stale"})], [Node({"service_up": 1})]),
    "GpuRunbooksDatabaseDown": ([Node({"service_database_up": 0})], [Node({"service_database_up": "1 0 1x60"})]),
    "GpuRunbooksBreakerOpen": ([Node({"service_breaker_open": 1})], [Node({"service_breaker_open": 0})]),
    "GpuRunbooksApprovalOverdue": (
        [Node({"service_approval_oldest_seconds": "400+10x60"})],
        [Node({"service_approval_oldest_seconds": "0+10x60"})],
    ),
}
IN_MINUTES = {
    "GpuRunbooksNotificationsStuck": (
        [Node({"service_notifications_unsent": 2})],
        [Node({"service_notifications_unsent": "2x5 0x60"})],
    ),
    "GpuCountersMissing": ([Node({"GPU_TEMP": 40})], [Node({"GPU_TEMP": 40, EVENTS: 1})]),
    "GpuEccRising": (
        [Node({SBE: "5000+2x60"}), Node({SBE + JOB_1: "0+2x29 stale", SBE + JOB_2: "_x30 60+2x30"})],
        [Node({SBE: 5000}), Node({SBE: "5000+1x60"}), Node({SBE: "5000x20 0x40"})],
    ),
    "GpuNvlinkErrors": (
        [
            Node({FLITS: "0+2x60"}),
            Node({FLITS: 0, DATA_LINK: "0+0.6x60", "NVLINK_ERROR_DL_REPLAY": "0+0.6x60"}),
            Node({RECEIVED: "0+0.6x60", "NVLINK_COUNT_LINK_RECOVERY_EVENTS": "0+0.6x60"}),
        ],
        [
            Node({FLITS: 900, DATA_LINK: 0}),
            Node({FLITS: "0+0.6x60", DATA_LINK: "0+0.6x60"}),
            Node({FLITS + JOB_1: "0+0.6x60", FLITS + JOB_2: "0+0.6x60"}),
        ],
    ),
    "GpuPcieReplays": ([Node({"PCIE_REPLAY_COUNTER": "0+9x60"})], [Node({"PCIE_REPLAY_COUNTER": "900+7x60"})]),
    "GpuHotterThanPeers": (
        [busy("GPU_TEMP", 67, 60, at="5m"), busy("GPU_TEMP", 67, 60, gpus=4)],
        [
            busy("GPU_TEMP", 65, 60),
            busy("GPU_TEMP", 40, 60),
            Node({"GPU_UTIL": 98, "GPU_TEMP": 70}, {"GPU_UTIL": 0, "GPU_TEMP": 35}),
            Node({"GPU_UTIL" + JOB_1: 98, "GPU_TEMP" + JOB_1: 70}, {"GPU_UTIL" + JOB_2: 98, "GPU_TEMP" + JOB_2: 50}),
        ],
    ),
    "GpuSlowerThanPeers": (
        [busy("SM_CLOCK", 1750, 1980)],
        [
            busy("SM_CLOCK", 1800, 1980),
            Node(
                {"GPU_UTIL": 98, "SM_CLOCK": 1500, "POWER_MGMT_LIMIT": 490},
                {"GPU_UTIL": 98, "SM_CLOCK": 1980, "POWER_MGMT_LIMIT": 700},
            ),
            Node({"GPU_UTIL": 0, "SM_CLOCK": 345}, {"GPU_UTIL": 98, "SM_CLOCK": 1980}),
        ],
    ),
    "GpuPcieNarrow": (
        [busy("PCIE_LINK_WIDTH", 8, 16)],
        [
            busy("PCIE_LINK_WIDTH", 8, 8),
            Node({"GPU_UTIL": 0, "PCIE_LINK_WIDTH": 8}, {"GPU_UTIL": 98, "PCIE_LINK_WIDTH": 16}),
        ],
    ),
    "GpuLessBusyThanPeers": (
        [busy("GPU_UTIL", 86, 98)],
        [busy("GPU_UTIL", 90, 98), busy("GPU_UTIL", 0, 98), Node({"GPU_UTIL" + JOB_1: 50}, {"GPU_UTIL" + JOB_2: 98})],
    ),
    "GpuJobStalled": (
        [
            Node({"GPU_UTIL": "98x19 0x45", "FB_USED": 60000}),
            Node({"GPU_UTIL" + JOB_1: 0, "FB_USED": 60000}, {"GPU_UTIL" + JOB_1: 100}),
        ],
        [
            Node({"GPU_UTIL": "98x19 0x45", "FB_USED": "60000x19 0x45"}),
            Node({"GPU_UTIL": "98x19 0x45", "FB_USED": "60000x19 0 9000x45"}),
            Node({"GPU_UTIL": "98x19 0x9 98x40", "FB_USED": 60000}, {"GPU_UTIL": 0, "FB_USED": 9000}, gpus=2),
            Node({"GPU_UTIL": "0x9 90x2 0x50", "FB_USED": 60000}, {"GPU_UTIL": 100}),
        ],
    ),
    "GpuJobSpinning": (
        [Node({"GPU_UTIL": 100, DRAM: "0.4x19 0x45", TENSOR: "0.5x19 0x45"})],
        [Node({"GPU_UTIL": 100, DRAM: 0.2, TENSOR: 0}), Node({"GPU_UTIL": 0, DRAM: 0, TENSOR: 0})],
    ),
    "GpuJobSlowed": (
        [Node({"GPU_UTIL": "98x34 60x30", "FB_USED": 60000})],
        [
            Node({"GPU_UTIL": "98x34 85x30", "FB_USED": 60000}),
            Node({"GPU_UTIL": "98x34 60x30", "FB_USED": "60000x33 0 9000x30"}),
        ],
    ),
}
STATE, LIVE, MOUNT = "node_infiniband_state_id", 'node_nvme_info serial="S1" state="live"', ' fstype="ext4"'
SCRAPED, NFS = 'node_scrape_collector_success collector="{}"', 'node_filesystem_device_error fstype="nfs4"'
DOWNS, RATE = "node_infiniband_link_downed_total", "node_infiniband_rate_bytes_per_second"
PORT_ERRORS = "node_infiniband_symbol_error_total", "node_infiniband_port_errors_received_total"
FREE, SIZE, READ_ONLY = (f"node_filesystem_{it}{MOUNT}" for it in ("avail_bytes", "size_bytes", "readonly"))
MEMBERS, REQUIRED = 'node_md_disks state="active"', "node_md_disks_required"
WIDTH, CLASS = "node_pcidevice_current_link_width", 'node_pcidevice_info class_id="{}"'
HUNG = "node_kernel_hung_tasks_total"


def host(*pairs):
    return Node(dict(zip(pairs[::2], pairs[1::2], strict=True)), gpus=1)


IN_MINUTES |= {
    "GpuNodePortDown": ([host(STATE, "4x5 1x60")], [host(STATE, 1), host(STATE, "4x5 1 4x60")]),
    "GpuNodePortGone": (
        [host(STATE, "4x15 stale", SCRAPED.format("infiniband"), 1)],
        [host(STATE, "4x15 stale"), host(STATE, "1x15 stale", SCRAPED.format("infiniband"), 1)],
    ),
    "GpuNodePortFlapping": ([host(DOWNS, "7x5 8x5 9x60")], [host(DOWNS, "7 8x60"), host(DOWNS, "7x5 0x60")]),
    "GpuNodePortSlow": (
        [host(RATE, "50x5 25x60", STATE, 4)],
        [host(RATE, 25, STATE, 4), host(RATE, "50 1x60", STATE, 1)],
    ),
    "GpuNodePortErrors": (
        [host(PORT_ERRORS[0], "0+3x60", PORT_ERRORS[1], 0)],
        [host(PORT_ERRORS[0], 65535, PORT_ERRORS[1], "0+1x60")],
    ),
    "GpuNodeDriveLost": (
        [host(LIVE, "1x15 stale", SCRAPED.format("nvme"), 1)],
        [host(LIVE, "1x15 stale"), host(LIVE, "1x15 stale 1x60", SCRAPED.format("nvme"), 1)],
    ),
    "GpuNodeArrayDegraded": ([host(MEMBERS, 1, REQUIRED, 2)], [host(MEMBERS, 2, REQUIRED, 2)]),
    "GpuNodeDiskReadOnly": ([host(READ_ONLY, "0x5 1x60")], [host(READ_ONLY, 1)]),
    "GpuNodeDiskFull": (
        [host(FREE, 10**8, SIZE, 10**12, READ_ONLY, 0)],
        [host(FREE, 10**8, SIZE, 10**9, READ_ONLY, 0), host(FREE, 10**10, SIZE, 10**13, READ_ONLY, 0)],
    ),
    "GpuNodeMemoryUncorrected": (
        [host("node_edac_uncorrectable_errors_total", "0x15 1x60")],
        [host("node_edac_uncorrectable_errors_total", "1x15 0x60")],
    ),
    "GpuNodeMemoryErrors": (
        [host("node_edac_correctable_errors_total", "0+1x60")],
        [host("node_edac_correctable_errors_total", "900 901x60")],
    ),
    "GpuNodeMemoryMissing": (
        [host("node_memory_MemTotal_bytes", "2048x5 1984x60")],
        [host("node_memory_MemTotal_bytes", "2048x5 2047x60")],
    ),
    "GpuNodeMountFails": ([host(NFS, "0x5 1x60")], [host(NFS, 1), host(NFS, "0x5 1 0x60")]),
    "GpuNodePcieLinkDown": (
        [host(WIDTH, f"16x44 {down}x30", CLASS.format("0x020700"), 1) for down in (0, 63)],
        [
            host(WIDTH, 0, CLASS.format("0x020700"), 1),
            host(WIDTH, "16x44 0 16x30", CLASS.format("0x030200"), 1),
            host(WIDTH, "16x44 0x30", CLASS.format("0x060400"), 1),
        ],
    ),
    "GpuNodeTaskHung": ([host(HUNG, "3x54 4x30")], [host(HUNG, 3), host(HUNG, "3x54 0x30")]),
    "GpuNodeRebooted": ([host("node_boot_time_seconds", "5x39 900x30")], [host("node_boot_time_seconds", "5 6x60")]),
}
IN_HALF_HOURS = {
    "GpuEccCreeping": (
        [Node({SBE: "7+1x60"}, at="3h")],
        [Node({SBE: 7}), Node({SBE: "7x9 60x60"}), Node({SBE: "0+500x60"})],
    ),
    "GpuRowsRemapped": (
        [Node({"UNCORRECTABLE_REMAPPED_ROWS": "1x49 2x20"})],
        [Node({"UNCORRECTABLE_REMAPPED_ROWS": 2})],
    ),
    "GpuCountDropped": (
        [Node({"GPU_TEMP": "40x9 stale"}, {"GPU_TEMP": "40x9 stale _x19 40x40"}, at="16h")],
        [Node({"GPU_TEMP": "40x9 stale", 'GPU_TEMP UUID="new-NODE"': "_x10 40x60"}, {"GPU_TEMP": 40})],
    ),
}


def in_new_units(metric, values):
    """Convert the numbers of promtool's notation, but not the counts that follow an x."""
    return re.sub(r"(?<![x\d.])[\d.]+", lambda found: str(renamed(metric, float(found[0]))[1]), values)


def series_of(name, node, exporter):
    spelling, is_renamed = EXPORTERS[exporter]
    for index in range(node.gpus):
        for key, values in (node.peers if index else node.gpu).items():
            metric, _, more = key.partition(" ")
            labels = {"job": "dcgm-exporter", "instance": name}
            if metric.startswith("service_"):
                metric = metric.replace("service_up", "up").replace("service_", "gpu_runbooks_")
                labels["job"] = f"gpu-runbooks {name}"
            elif metric != "up" and not metric.startswith("node_"):
                metric = metric if metric.startswith("DCGM_") else f"DCGM_FI_DEV_{metric}"
                labels |= {spelling: name, "gpu": index, "UUID": f"GPU-{name}-{index}"}
            labels |= dict(re.findall(r'(\w+)="(.*?)"', more.replace("NODE", name)))
            written = ",".join(f'{label}="{text}"' for label, text in labels.items())
            notation = values if isinstance(values, str) else f"{values}x60"
            if is_renamed and metric in RENAMED:
                metric, notation = RENAMED[metric][0], in_new_units(metric, notation)
            yield f"{metric}{{{written}}}", notation


@pytest.mark.parametrize(
    ("table", "step", "end"),
    [(IN_SECONDS, "10s", "10m"), (IN_MINUTES, "1m", "1h"), (IN_HALF_HOURS, "30m", "30h")],
    ids=["seconds", "minutes", "hours"],
)
def test_each_rule_fires_and_stays_quiet(tmp_path, table, step, end):
    series, expected = {}, []
    for alert, (raising, quiet) in table.items():
        for exporter, (number, node) in ((it, case) for it in EXPORTERS for case in enumerate([*raising, *quiet])):
            name = f"{alert}-{number}-{exporter}"
            series |= series_of(name, node, exporter)
            is_ours = alert.startswith("GpuRunbooks")
            whose = f'job="gpu-runbooks {name}"' if is_ours else f'instance="{name}"'
            firing = f'ALERTS{{alertname="{alert}", alertstate="firing", {whose}}}'
            if number >= len(raising):
                expected.append(expect(f"max_over_time({firing}[2d])", end))
            else:
                has_no_host = is_ours or "up" in node.gpu or alert.startswith("GpuNode")
                labels = {} if has_no_host else {EXPORTERS[exporter][0]: name}
                expected.append(expect(f"group by (Hostname, hostname) ({firing})", node.at or end, labels))
    passes(tmp_path, step, series, expected)


def test_every_rule_has_both_kinds_of_case():
    rules = [rule for group in shipped_groups() for rule in group["rules"]]
    tested = [alert for alert, cases in (IN_SECONDS | IN_MINUTES | IN_HALF_HOURS).items() if all(cases)]
    assert sorted(tested) == sorted(rule["alert"] for rule in rules if "alert" in rule)


def test_a_stuck_gauge_stops_alerting_and_the_text_names_the_node(tmp_path):
    series, raised = {}, []
    for name, (spelling, _) in EXPORTERS.items():
        series |= series_of(name, Node({"XID_ERRORS": "0 119x9 stale 119x50"}), name)
        labels = {"instance": name, spelling: name, "gpu": "0", "UUID": f"GPU-{name}-0", "xid": "119"}
        summary = f"{name} GPU 0: Xid 119, firmware or hardware"
        raised.append(
            {
                "exp_labels": labels | {"tier": "page", "fault": "xid"},
                "exp_annotations": {"summary": summary, "runbook_url": "docs/runbooks/gpu_reset.md"},
            }
        )
    checks = [
        {"alertname": "GpuXidHardware", "eval_time": at, "exp_alerts": it}
        for at, it in (("1m", raised), ("6m", []), ("16m", []))
    ]
    passes(tmp_path, "1m", series, alerts=checks)


def test_an_exporters_upgrade_raises_nothing(tmp_path):
    readings = {"GPU_TEMP": 60, "XID_ERRORS": 119, "GPU_UTIL": 98, "FB_USED": 60000, "UNCORRECTABLE_REMAPPED_ROWS": 1}
    series = dict(series_of("node", Node({"up": 1, EVENTS: 0}), "4.8"))
    for exporter, span in (("4.8", "{}x29 stale"), ("4.9", "_x30 {}x30")):
        values = {metric: span.format(value) for metric, value in readings.items()}
        series |= series_of("node", Node(values, values), exporter)
    # The old Xid alerts when Prometheus first sees it.
    passes(tmp_path, "1m", series, [expect("max_over_time(ALERTS[45m])", "1h")])


def test_an_old_xid_raises_nothing_when_the_rules_are_first_loaded(tmp_path):
    """promtool runs the rules from the start, so the recorded gauge is given as input, beginning late."""
    faults = shipped_groups()[0]
    faults["rules"] = [it for it in faults["rules"] if it.get("record") not in RENAMED]
    series = dict(series_of("node", Node({"XID_ERRORS": 119}), "4.9"))
    series |= series_of("node", Node({'XID_ERRORS renamed="true"': "_x30 119x30"}), "4.8")
    passes(tmp_path, "1m", series, [expect("max_over_time(ALERTS[1h])", "1h")], groups=[faults])


def test_each_renamed_metric_that_is_read_has_its_old_name_and_unit_once(tmp_path):
    texts = RULES.read_text() + json.dumps(DASHBOARDS)
    # The rule on the energy counter reads both names itself.
    read = {name for name in RENAMED if name in texts or "NVLINK" in name} - {f"DCGM_FI_DEV_{ENERGY}"}
    series, expected = {}, []
    for name in read:
        for uuid in ("new", "both"):
            new_series, value = renamed(f'{name}{{UUID="{uuid}"}}', 1)
            series[new_series] = str(value)
        series[f'{name}{{UUID="both"}}'] = "1"
        expected.append(expect(f"sum by (UUID) ({name})", "20s", {"UUID": "new"}, {"UUID": "both"}))
    passes(tmp_path, "10s", series, expected)


def test_each_xid_raises_one_alert_whose_tier_agrees_with_the_diagnosis(tmp_path):
    tiers = {
        code: {Verdict.FAULTY: "page", Verdict.HEALTHY: "digest"}.get(for_xid(code).verdict) for code in range(1, 200)
    }
    series = {f'{XID_COUNT}{{UUID="{code}",xid="{code}"}}': "1" for code in tiers}
    expected = ({"xid": code, "tier": tier or "hour"} for code, tier in tiers.items())
    passes(tmp_path, "10s", series, [expect("count by (xid, tier) (ALERTS)", "10s", *expected)])


def test_the_manuals_rule_for_new_nodes_fires_once_a_tainted_node_offers_gpus(tmp_path):
    page = (ROOT / "docs/runbooks/replace_node.md").read_text().partition("## New nodes")[2]
    rules, route = (yaml.safe_load(textwrap.dedent(it)) for it in re.findall(r"```yaml\n(.*?) *```", page, re.DOTALL))
    series = {}
    for node, taint, gpus in (("new", STARTUP, "0 0 8x40"), ("starting", STARTUP, "0x40"), ("old", "site", "8x40")):
        series[f'kube_node_spec_taint{{node="{node}",key="{taint}",effect="NoSchedule"}}'] = "1x40"
        series[f'kube_node_status_allocatable{{node="{node}",resource="nvidia_com_gpu"}}'] = gpus
        series[f'kube_node_status_allocatable{{node="{node}",resource="cpu"}}'] = "64x40"
    firing, stuck = 'group by (node) (ALERTS{alertstate="firing"})', ({"node": "new"}, {"node": "starting"})
    expected = [expect(firing, "1m"), expect(firing, "2m", {"node": "new"})]
    expected.append(expect('group by (node) (ALERTS{alertstate="firing", tier="hour"})', "31m", *stuck))
    passes(tmp_path, "1m", series, expected, groups=[{"name": "new", "rules": rules}])
    config = yaml.safe_load(RECEIVER.read_text())
    config["route"]["routes"].insert(0, route)
    (tmp_path / "routes.yml").write_text(json.dumps(config))
    routed = execute(
        "amtool", "config", "routes", "test", f"--config.file={tmp_path}/routes.yml", f"alertname={rules[0]['alert']}"
    )
    assert routed.stdout.split() == ["gpu-runbooks"], routed.stderr


@pytest.mark.parametrize("is_newer", [False, True])
def test_the_real_node_exporter_has_the_metrics_that_the_rules_read(lab, tmp_path, is_newer):
    root, port = lab.node("gpu01") / "root", free_port()
    for counter in ("symbol_error", "port_rcv_errors"):
        (root / f"sys/class/infiniband/mlx5_0/ports/1/counters/{counter}").write_text("3\n")
    (root / "proc/mdstat").write_text("md0 : active raid1 b[1](F) a[0]\n      1024 blocks super 1.2 [2/1] [U_]\n\n\n")
    (root / "proc/self").mkdir()
    for name in ("meminfo", "stat", "self/mountinfo"):
        (root / "proc" / name).write_text(Path("/proc", name).read_text())
    for card in (root / "sys/class/infiniband").iterdir():
        (card / "node_guid").write_text("0000:0000:0000:0001\n")
        (card / "ports/1/link_layer").write_text("InfiniBand\n")
    for drive in (root / "sys/class/nvme").iterdir():
        (drive / "cntlid").write_text("1\n")
    lab.inject("gpu01", "infiniband_down")
    (root / "proc/sys/kernel/hung_task_detect_count").write_text("0\n")
    # The kernel has the devices under their bridges, and links to them.
    (root / "sys/devices/pci0000:00").mkdir()
    for link in list((root / "sys/bus/pci/devices").iterdir()):
        device = link.rename(root / "sys/devices/pci0000:00" / link.name)
        link.symlink_to(f"../../../devices/pci0000:00/{link.name}")
        files = dict.fromkeys(
            ("class", "vendor", "device", "subsystem_vendor", "subsystem_device", "revision"), "0x030200"
        )
        files |= {"max_link_width": "16", **dict.fromkeys(("max_link_speed", "current_link_speed"), "32.0 GT/s PCIe")}
        for name, text in files.items():
            (device / name).write_text(f"{text}\n")
    newer = [Path(os.environ["NEWER_PROMTOOL"]).with_name("prometheus-node-exporter"), "--collector.pcidevice"]
    program, exporter = newer if is_newer else ["prometheus-node-exporter"], Daemons(tmp_path, os.environ)
    try:
        paths = (f"--path.sysfs={root}/sys", f"--path.procfs={root}/proc", "--no-collector.cpu")
        exporter.spawn(*program, f"--web.listen-address=127.0.0.1:{port}", *paths)
        until(lambda: listens(port))
        page = httpx.get(f"http://127.0.0.1:{port}/metrics").text
    finally:
        exporter.stop()
    read = set(re.findall(r"\bnode_[a-z]+_\w+", RULES.read_text()))
    assert len(read) > 15
    missing = read - set(re.findall(r"^\w+", page, re.MULTILINE))
    assert missing == (set() if is_newer else {WIDTH, "node_pcidevice_info", HUNG})
    assert not is_newer or 'class_id="0x030200"' in page
    assert 'node_infiniband_state_id{device="mlx5_1",port="1"} 1' in page
