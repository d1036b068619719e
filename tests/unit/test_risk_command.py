"""The risk command."""

import json
from pathlib import Path

import pytest

from gpu_runbooks.inventory.hosts import Listing
from tests.support.in_process import invoke
from tests.support.servers import free_port

PAST = """node,started_at,resolved_at,fault
n1,2024-04-01,2024-04-02,fan
n1,2024-04-10,2024-04-11,fan
n1,2024-04-20,2024-04-21,[red]fan\x1b[2J
n2,2024-04-30,2024-05-09,
all,2024-04-29,2024-04-30,
n3,2024-05-02,,
"""
AT = ("--at", "2024-05-01")


def document(*arguments):
    done = invoke("risk", "--json", *arguments)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def nodes(*arguments):
    return [it["node"] for it in document(*arguments)["nodes"]]


@pytest.fixture
def imported():
    assert invoke("import", "-", stdin=PAST).exit_code == 0


@pytest.fixture
def site(imported, monkeypatch):
    groups = {
        "all": {"children": ["gpu_nodes"]},
        "gpu_nodes": {"children": ["a", "b"]},
        "a": {"hosts": ["n1", "n2"]},
        "b": {"hosts": [f"n{number}" for number in range(3, 31)]},
    }
    monkeypatch.setattr(Listing, "load", lambda settings: Listing(groups))
    Path("hosts").touch()
    Path("gpu-runbooks.yml").write_text("inventory: hosts\n")


def test_with_nothing_at_all_it_says_so_and_makes_no_database():
    assert document()["nodes"] == []
    done = invoke("risk")
    assert (done.exit_code, done.stdout) == (0, "No node is known.\n")
    assert "`import` brings in past incidents" in done.stderr
    assert list(Path().rglob("*.db")) == []


def test_without_an_inventory_only_nodes_that_had_failed_are_known(imported):
    found = document(*AT)
    assert (found["at"], found["failures"], found["warnings"]) == ("2024-05-01T00:00:00+00:00", 5, [])
    assert [(it["node"], it["down"]) for it in found["nodes"]] == [("n2", True), ("all", False), ("n1", False)]
    assert found["expected_failing_nodes"] == pytest.approx(sum(it["score"] for it in found["nodes"]), abs=0.01)
    assert document("--at", "2024-05-01T02:00:00+02:00") == document("--at", "1714521600") == found


def test_an_old_history_is_ranked_with_a_warning(imported):
    found = document()
    assert len(found["nodes"]) == 4
    assert "the latest failure on record is from 2024-05-02" in found["warnings"][0]


def test_the_table_is_cut_short_and_a_faults_text_stays_text(site):
    shown = invoke("risk", *AT).stdout
    assert "[red]fan [2J" in shown
    assert "and 11 more" in shown


def test_choosing_nodes(site):
    assert len(nodes(*AT)) == 31
    assert nodes(*AT, "--top", "2") == ["n2", "all"]
    assert nodes(*AT, "--group", "a") == ["n2", "n1"]
    assert nodes(*AT, "--lemons") == ["n1"]


def test_names_for_limit_are_inventory_nodes_that_are_up_and_never_none(site):
    assert invoke("risk", *AT, "--names", "--top", "2").stdout == "n1\nn10\n"
    done = invoke("risk", *AT, "--names", "--lemons", "--group", "b")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "empty --limit" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--at", "soon"), "--at 'soon' is not a time"),
        (("--at", ""), "--at '' is not a time"),
        (("--at", "03/04/2024"), "is ambiguous"),
        (("--at", "0001-01-01"), "out of range"),
        (("--names",), "--names needs `inventory`"),
        (("--group", "a"), "--group needs `inventory`"),
    ],
)
def test_bad_input_is_named(arguments, said):
    done = invoke("risk", "--json", *arguments)
    assert done.exit_code == 2
    assert said in json.loads(done.stdout)["error"]


def test_an_unknown_group_is_named(site):
    assert "no group 'c'" in invoke("risk", "--group", "c").stderr


def test_an_ansible_cfg_that_names_no_nodes_is_a_warning(imported, monkeypatch):
    monkeypatch.setattr(Listing, "load", lambda settings: Listing({}))
    for name in ("ansible.cfg", "gpu-runbooks.yml"):
        Path(name).touch()
    done = invoke("risk", "--json", *AT)
    assert (len(json.loads(done.stdout)["nodes"]), "continuing without the inventory" in done.stderr) == (3, True)
    assert invoke("risk", "--names").exit_code == 2


def test_a_prometheus_that_is_down_is_a_warning(imported):
    Path("gpu-runbooks.yml").write_text(f"prometheus: {{url: 'http://127.0.0.1:{free_port()}'}}\n")
    found = document(*AT)
    assert len(found["nodes"]) == 3
    assert found["warnings"][0].startswith("Prometheus trends are missing from the scores: Prometheus did not answer")
