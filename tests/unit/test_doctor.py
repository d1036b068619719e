"""doctor's screen for a fleet, and its judgement of an exporter's names."""

import pytest
from rich.console import Console, Group

from ansible_collections.gpu.runbooks.plugins.module_utils.lifecycle.doctor import Answers, Check
from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import expand_hostlist
from gpu_runbooks.cli.doctor import by_problem, hostlist
from tests.support.commands import ROOT

RULES = (ROOT / "roles/monitoring/files/prometheus-rules.yml").read_text()


def screen(checks):
    console = Console(width=120, record=True)
    console.print(Group(*by_problem({node: [it.to_dict() for it in its] for node, its in checks.items()})))
    return console.export_text().splitlines()


def test_512_nodes_fit_on_one_screen_with_the_failures_first():
    checks = {f"gpu{at:03}": [Check("power", True, "no BMC", ["power_cycle"], warning=True)] for at in range(512)}
    for at, (node, its) in enumerate(checks.items()):
        its += [Check("reach", False, f"ssh: connect to {node} (10.0.0.{at}): timed out")] * (at % 3 == 0)
    lines = screen(checks)
    assert lines[0].startswith("FAILED reach, on 171 nodes: gpu[000,003,")
    assert [it.strip() for it in lines[-2:]] == [
        "warning power, on 512 nodes: gpu[000-511]",
        "no BMC (stops power_cycle)",
    ]

    for at, its in enumerate(checks.values()):
        its.append(Check("holders", False, f"{'xy'[at % 2] * (at + 1)} has the driver open"))
    lines = screen(checks)
    assert (len(lines) < 40, "And 506 more (holders, power)" in lines[-1]) == (True, True)


@pytest.mark.parametrize(
    "nodes",
    [
        ["gpu01"],
        ["gpu01", "gpu02", "gpu04", "head"],
        ["n9", "n10", "r1n1", "r1n2"],
        ["10.0.0.1", "10.0.0.2"],
        ["n1", "n02", "n3", "n03"],
    ],
)
def test_a_hostlist_names_exactly_its_nodes(nodes):
    assert sorted(expand_hostlist(hostlist(nodes))) == sorted(nodes)


@pytest.mark.parametrize(
    ("names", "is_ok"),
    [
        ("GPU_TEMP XID_ERRORS ROW_REMAP_FAILURE", True),
        ("GPU_TEMP_CELSIUS XID_ERROR ROW_REMAP_FAILED", True),
        ("GPU_TEMP_KELVIN XID_ERROR", False),
        ("SM_CLOCK", False),
        ("", True),
    ],
)
def test_an_exporter_passes_if_the_rules_know_its_names(names, is_ok):
    page, skipped = "".join(f"DCGM_FI_DEV_{name} 1\n" for name in names.split()), {"skipped": True}
    *_, exporter = Answers({}, {}, skipped, skipped, skipped, {"content": page}, "none", [], RULES).checks()
    assert (exporter.name, exporter.ok) == ("exporter", is_ok)
