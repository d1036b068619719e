"""What the rule files must agree with: each other, the counters, the runner and the manual."""

import re
import runpy

import httpx
import pytest
import yaml

from ansible_collections.gpu.runbooks.plugins.module_utils.diagnosis.policy import Thresholds
from gpu_runbooks.errors import BadInput
from gpu_runbooks.lab import metrics
from gpu_runbooks.model.signal import Fault
from tests.support.commands import ROOT
from tests.support.exporter import renamed
from tests.support.prometheus import RULES

GROUPS = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = {rule["alert"]: rule for group in GROUPS for rule in group["rules"] if "alert" in rule}


def test_the_operator_gets_the_same_rules():
    assert yaml.safe_load((ROOT / "deploy/prometheus-rule.yml").read_text())["spec"] == {"groups": GROUPS}


def test_the_operators_file_is_current():
    generator = runpy.run_path(str(ROOT / "deploy/generate.py"))
    assert generator["TARGET"].read_text() == generator["render"](), "Run `python deploy/generate.py`."


def test_each_alert_has_a_tier_a_fault_a_page_and_a_line_in_the_manual():
    manual = (ROOT / "docs/monitoring.md").read_text()
    for name, rule in ALERTS.items():
        assert rule["labels"]["fault"] in list(Fault), name
        assert rule["labels"]["tier"] in ("page", "hour", "digest"), name
        assert f"| `{name}` | {rule['labels']['tier']} |" in manual
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], name


def test_the_counters_file_has_every_metric_that_a_rule_reads():
    known = {name for it in metrics.fields() for name in (it, renamed(it, 1)[0])} | {"DCGM_FI_SYSTEM_DRIVER_VERSION"}
    assert set(re.findall(r"DCGM_\w+\b(?![(.])", RULES.read_text())) <= known


@pytest.mark.parametrize(
    ("alert", "threshold"),
    [
        ("GpuHot", "hot_celsius"),
        ("GpuNodePortFlapping", "port_flaps"),
        ("GpuNodePortErrors", "port_errors_per_hour"),
        ("GpuNodeMemoryErrors", "dimm_errors_per_day"),
        ("GpuMemoryHot", "hot_memory_celsius"),
        ("GpuEccRising", "ecc_per_hour"),
        ("GpuNvlinkErrors", "nvlink_errors_per_hour"),
        ("GpuPcieReplays", "pcie_replays_per_hour"),
        ("GpuRetirementAtLimit", "retired_pages"),
    ],
)
def test_an_alert_has_the_threshold_that_the_node_will_confirm(alert, threshold):
    assert float(ALERTS[alert]["expr"].split()[-1]) == getattr(Thresholds, threshold)


def test_the_labs_exporter_shows_faults_as_they_come_and_falls_silent_with_its_node(lab):
    with metrics.serving(lab) as addresses:
        first, second = (f"http://{addresses[name]}/metrics" for name in lab.names)
        assert 'xid="119"' not in httpx.get(first).text
        lab.inject("gpu01", "xid119", gpu=3)
        lab.inject("gpu02", "unreachable")
        assert re.search(r'ERRORS_COUNT\{gpu="3",.*Hostname="gpu01".*xid="119"\} 1\n', httpx.get(first).text)
        with pytest.raises(httpx.TransportError):
            httpx.get(second)
        taken = int(addresses["gpu01"].partition(":")[2])
        with pytest.raises(BadInput, match=f"port {taken}"), metrics.serving(lab, taken):
            pass
