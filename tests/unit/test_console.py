"""What the console's pages show, and what its forms do."""

import re
from dataclasses import replace
from datetime import timedelta

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.finding import Diagnosis
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Domain
from ansible_collections.gpu.runbooks.plugins.module_utils.model.snapshot import Gpu, Snapshot
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseStore, Stage
from gpu_runbooks.console.report_pages import SlowQueryCache
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.model.incident import PastIncident
from tests.support.console import HOSTILE, PCI, console_of, fill_with, fleet_with_tokens, inspection_finds
from tests.support.fleet import POWER_CYCLE, REBOOT, RESET, ends
from tests.support.service import APPROVERS_TOKEN, TOKEN

SCRIPT = "/console/static/live.js"


@pytest.fixture
def fleet(make_fleet):
    return fleet_with_tokens(make_fleet, rack_size=10)


@pytest.fixture
def visit(fleet):
    with console_of(fleet) as visit:
        visit.sign_in()
        yield visit


def test_hostile_text_is_text_on_every_page_and_nothing_comes_from_outside(fleet, visit):
    fill_with(fleet, HOSTILE)
    pages = visit.everywhere()
    for path, page in pages.items():
        assert not [it for _, it in page.tags if "onerror" in it], path
        assert [it for tag, it in page.tags if tag == "script"] in ([], [{"src": SCRIPT, "defer": None}]), path
        assert all(link.startswith(("/console/", "#")) for link in page.links), path
    showing = {path.split("/")[2].partition("?")[0] for path, page in pages.items() if HOSTILE in page.text}
    assert showing >= {"", "incidents", "nodes", "boards", "rma", "risk"}
    assert HOSTILE in visit.page(f"/console/search?q={HOSTILE}x").text
    assert "script-src 'self'" in visit.get("/console/").headers["Content-Security-Policy"]


def test_an_empty_database_has_every_page(make_fleet):
    with console_of(fleet_with_tokens(make_fleet, nodes=1)) as visit:
        visit.sign_in()
        assert {"/console/rma", "/console/risk", "/console/report.html?period=all"} <= set(visit.everywhere())


def test_the_fleet_shows_its_nodes_guards_and_pauses(fleet, visit):
    fleet.break_and_work("n1", needs=REBOOT)
    fleet.break_and_work("n11")
    fleet.control.pause("group r2", None, "new cables")
    page = visit.page("/console/")
    cells = {it["title"]: it["href"] for _, it in page.tags if it.get("class", "").startswith("cell") and "title" in it}
    assert list(cells)[:3] == ["n1: Needs approval", "n2: No open incident", "n3: No open incident"]
    assert cells["n1: Needs approval"] == "/console/incidents/1"
    assert cells["n11: No open incident"] == "/console/nodes/n11"
    for said in ("Mode Auto", "Out of service 1 of 3", "Breaker: closed 2 of 5", "group r2 is paused by oncall"):
        assert said in page.text
    assert "n1" in visit.page("/console/nodes?status=approval").text.split()
    assert "No node matches" in visit.page("/console/nodes?status=approval&rack=r2").text


def test_a_large_fleet_comes_in_pages_with_incidents_first(make_fleet):
    fleet = fleet_with_tokens(make_fleet, nodes=600, rack_size=6)
    fleet.break_and_work("n600", needs=REBOOT)
    with console_of(fleet) as visit:
        visit.sign_in()
        racks = [it for it in visit.page("/console/").links if "rack=" in it]
        assert (len(racks), racks[0]) == (48, "/console/nodes?rack=r100")
        assert "401 to 600 of 600" in visit.page("/console/nodes?start=400").text


def test_an_nvlink_domain_is_a_nodes_rack_on_every_page(make_fleet):
    fleet = fleet_with_tokens(make_fleet)
    fleet.break_and_work("n1", domain=Domain("abc.7", 18, ""))
    with console_of(fleet) as visit:
        visit.sign_in()
        rack = "/console/nodes?rack=abc.7"
        assert "/console/nodes/n1" in visit.page(rack).links
        assert all(rack in visit.page(f"/console/{page}").links for page in ("", "incidents/1", "nodes/n1"))


def test_incidents_come_in_pages(fleet, visit):
    with fleet.store.writing() as tx:
        for _ in range(60):
            tx.incidents.change(tx.incidents.open("n1"), state="recovered", listens_to=None, ended_at=fleet.now)
    [older] = (it for it in visit.page("/console/incidents?state=recovered").links if "before" in it)
    shown = [word for word in visit.page(older).text.split() if word.startswith("#")]
    assert shown == [f"#{number}" for number in range(10, 0, -1)]


def test_an_approval_runs_the_repair_and_the_page_has_the_gpu_before_and_after(fleet, visit):
    inspection_finds(fleet, "n1", "it fell off the bus", "S-1")
    fleet.report("n1", xid=79)
    fleet.work()
    page = visit.page("/console/incidents/1")
    for said in (
        "it fell off the bus",
        "Rule xid_79",
        "Drain and reboot, power cycle if need be",
        "as they were found",
    ):
        assert said in page.text
    visit.submit("/console/incidents/1/approve", approval=page.field("approval"), comment="go on")
    fleet.work()
    with fleet.store.writing() as tx:
        after = Snapshot(gpus=[Gpu(PCI, "GPU-1", 0)]).to_dict()
        tx.attempts.save(tx.incidents.get(1).attempts[-1], snapshot_after=after)
    text = visit.page("/console/incidents/1").text
    assert fleet.acts == {"n1": [REBOOT]}
    for said in ("Recovered", "Approval granted by oncall", "go on", "lost → answers", "PLAY RECAP"):
        assert said in text


@pytest.mark.parametrize(("action", "ending"), [("reject", "approval_rejected"), ("cancel", "cancelled")])
def test_rejecting_and_cancelling_leave_the_fence_and_cannot_be_overtaken(fleet, visit, action, ending):
    fleet.break_and_work("n1", needs=REBOOT)
    assert visit.submit(f"/console/incidents/1/{action}", approval=1).status_code == 303
    assert visit.submit("/console/incidents/1/approve", approval=1).status_code == 409
    fleet.work()
    assert (fleet.incident().reason, fleet.fenced, fleet.acts) == (ending, ["n1"], {})
    assert "n1" in visit.page(f"/console/nodes?status={'held' if action == 'reject' else 'out'}").text.split()


@pytest.mark.parametrize(("fields", "status"), [({"approval": 7}, 409), ({}, 422), ({"approval": "x"}, 422)])
def test_only_the_request_that_was_read_is_answered(fleet, visit, fields, status):
    fleet.break_and_work("n1", needs=REBOOT)
    assert visit.submit("/console/incidents/1/approve", **fields).status_code == status
    assert fleet.incident().pending_request.status is ApprovalStatus.PENDING


def test_what_is_approved_needs_no_approval_while_it_waits_for_a_worker(fleet, visit):
    fleet.break_and_work("n1", needs=REBOOT)
    visit.submit("/console/incidents/1/approve", approval=1)
    for path in ("/console/", "/console/incidents/1"):
        text = visit.page(path).text
        assert "Waiting" in text
        assert "Needs approval" not in text


def test_a_request_mentions_a_fence_only_if_there_is_one(make_fleet):
    fleet = fleet_with_tokens(make_fleet, mode="approve")
    fleet.break_and_work("n1")
    fleet.script("power_cap", ends("n2", "power_cap", Reason.APPROVAL_NEEDED))
    fleet.break_and_work("n2", needs="power_cap")
    with console_of(fleet) as visit:
        visit.sign_in()
        assert "the node stays fenced" in visit.page("/console/incidents/1").text
        assert "has not fenced the node" in visit.page("/console/incidents/2").text


def test_a_silent_node_that_was_repaired_is_not_shown_as_a_false_alarm(fleet, visit):
    fleet.script("investigate", ends("n1", "investigate", Reason.UNREACHABLE))
    fleet.break_and_work("n1", needs=POWER_CYCLE)
    fleet.control.answer(1, ApprovalStatus.GRANTED)
    proof = {"node_is_down": True, "acted": True, "remaining": Diagnosis.of([])}
    fleet.script(POWER_CYCLE, ends("n1", POWER_CYCLE, Reason.REPAIRED, **proof))
    fleet.work()
    with fleet.store.writing() as tx:
        # The scripted fleet gives a diagnosis even of a silent node.
        asking = tx.incidents.get(1).repairs[0]
        asking.run.diagnosis = None
        tx.attempts.save(asking)
    text = visit.page("/console/incidents/1").text
    assert "Recovered" in text
    assert "Evidence The node did not answer" in text


def test_a_storm_does_not_hide_what_has_ended(fleet, visit):
    fleet.break_and_work("n1")
    with fleet.store.writing() as tx:
        for number in range(50):
            tx.incidents.open(f"other{number}")
    assert "#1 n1 Recovered" in visit.page("/console/").text.partition("Recently ended")[2]


@pytest.mark.parametrize(("node", "spellings"), [("n1", ["n1", "N1", "n1.example.org"]), ("Old7", ["Old7", "old7"])])
def test_a_node_has_its_imported_incidents_however_they_spell_it(fleet, visit, node, spellings):
    with fleet.store.writing() as tx:
        tx.imported.store([PastIncident(it, fleet.now, None, f"[{it}]") for it in (*spellings, "n11")], {})
    assert sorted(re.findall(r"\[(.+?)]", visit.page(f"/console/nodes/{node}").text)) == sorted(spellings)


def test_pause_resume_and_the_breaker(fleet, visit):
    visit.submit("/console/pause", until="1h")
    fleet.break_and_work("n1", "n2", "n3")
    assert "fleet is paused by oncall, until 2027-01-04 13:00 UTC" in visit.page("/console/nodes/n1").text
    visit.submit("/console/resume")
    fleet.work()
    assert "The breaker of rack r1 is open" in visit.page("/console/").text
    assert fleet.acts == {}
    visit.submit("/console/breaker/reset", rack="r1")
    fleet.work()
    assert fleet.acts == {node: [RESET] for node in ("n1", "n2", "n3")}


def test_a_stale_page_resets_no_newer_breaker_and_lifts_no_newer_pause(fleet, visit):
    fleet.break_and_work("n1", "n2", "n3")
    fleet.control.pause("fleet", None)
    stale = visit.page("/console/")
    fleet.control.reset_breakers(None)
    fleet.control.resume(None, None, None)
    fleet.work(after=10)
    fleet.break_and_work("n4", "n5", "n6")
    fleet.control.pause("fleet", None, "fire")
    for page, status in ((stale, 409), (visit.page("/console/"), 303)):
        assert visit.submit("/console/resume", pause=page.field("pause")).status_code == status
        assert visit.submit("/console/breaker/reset", rack="r1", trips=page.field("trips")).status_code == status
        shown = visit.page("/console/").text
        assert ("is paused" in shown, "rack r1 is open since" in shown) == (status == 409,) * 2


def test_a_boards_history_follows_it_from_node_to_node(fleet, visit):
    for node, serial in (("n1", "1650001"), ("n2", "1650002"), ("n11", "1650001")):
        inspection_finds(fleet, node, "lost", serial)
        fleet.report(node)
        fleet.work()
    page = visit.page("/console/search?q= 1650001")
    assert [it for it in page.links if "/nodes/" in it] == [f"/console/nodes/{it}" for it in ("n11", "n11", "n1")]
    assert "/console/boards/1650002" in visit.page("/console/search?q=N2").links
    assert "Incident 3 on n11" in visit.page("/console/search?q=%233").text


def test_a_cases_archive_is_served_and_a_broken_case_is_named(fleet, visit):
    archive = fill_with(fleet, "plain")
    [link] = (it for it in visit.page("/console/rma").links if it.endswith("/archive"))
    assert visit.get(link).content == archive.read_bytes()
    archive.with_name("case.json").write_text("{")
    text = visit.page("/console/nodes/n1").text
    assert "case.json cannot be read" in text
    assert "#1" in text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("incidents/99", 404),
        (f"incidents/{10**30}", 404),
        ("incidents/x", 422),
        ("incidents?state=gone", 422),
        ("nodes/nowhere%00", 404),
        ("nodes?status=gone", 422),
        ("rma/%2e%2e/archive", 404),
        ("nothing", 404),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(visit, path, status):
    assert "Back to the fleet" in visit.page(f"/console/{path}", status).text


@pytest.mark.parametrize(("takes", "answers"), [(0.1, [1, 2, 3]), (5, [1, 1, 2])])
def test_only_slow_queries_are_cached_and_only_for_five_minutes(takes, answers):
    seconds, runs = [], []
    cache = SlowQueryCache(lambda: sum(seconds))

    def compute():
        seconds.append(takes)
        runs.append(takes)
        return len(runs)

    def after(pause):
        seconds.append(pause)
        return cache.get("risk", compute)

    assert [after(0), after(200), after(200)] == answers


def test_a_double_tap_is_no_error_and_the_opposite_answer_is(fleet, visit):
    fleet.break_and_work("n1", needs=REBOOT)
    fleet.control.pause("node n1", None)
    page = visit.page("/console/incidents/1")
    assert "an approved repair waits" in page.text
    answers = [f"/console/incidents/1/{it}" for it in ("approve", "approve", "reject", "cancel", "cancel")]
    assert [visit.submit(it, approval=page.field("approval")).status_code for it in answers] == [
        303,
        303,
        409,
        303,
        303,
    ]


def test_an_answer_after_the_sign_in_has_expired_says_so_and_leads_back(fleet, visit):
    fleet.break_and_work("n1", needs=REBOOT)
    request = visit.page("/console/incidents/1").field("approval")
    fleet.work(after=13 * 3600)
    page = visit.page(visit.submit("/console/incidents/1/approve", approval=request).headers["Location"])
    assert ("nothing was changed" in page.text, page.field("then"), fleet.acts) == (True, "/incidents/1", {})


def test_a_second_tab_signs_in_with_its_old_form(fleet):
    with console_of(fleet) as visit:
        old = visit.page("/console/sign-in").field("csrf_token")
        visit.sign_in()
        again, other = (visit.sign_in(it, csrf_token=old, then="/rma") for it in (APPROVERS_TOKEN, TOKEN))
    assert (again.headers["Location"], "Enter the token again" in other.text) == ("/console/rma", True)


def test_search_finds_parts_of_names_and_a_board_has_its_place(fleet, visit):
    fill_with(fleet, "Old-Node")
    for node, serial in (("n3", "1650001"), ("n4", "1650002")):
        inspection_finds(fleet, node, "lost", serial)
        fleet.report(node)
        fleet.work()
    assert f"Last seen in n4 as GPU 0, at {PCI}" in visit.page("/console/search?q=50002").text
    assert "2 matches" in visit.page("/console/search?q=16500").text
    assert "/console/boards/1650002" in visit.page("/console/search?q=gpu-1").links
    assert visit.get("/console/search?q=old-node").headers["Location"] == "/console/nodes/Old-Node"
    assert "is unknown" in visit.page("/console/search?q=1659999999999", 404).text


def test_a_case_is_numbered_found_and_closed_beside_a_broken_one(fleet, visit):
    folder = fill_with(fleet, "plain").parent
    (folder.with_name("broken")).mkdir()
    (folder.with_name("broken") / "case.json").write_text("{")
    address = f"/console/rma/{folder.name}"
    assert [visit.submit(f"{address}/number", number=it).status_code for it in ("NV-77001", " ")] == [303, 422]
    assert visit.get("/console/search?q=nv-77001").headers["Location"] == address
    assert [visit.submit(f"{address}/close").status_code for _ in range(2)] == [303, 303]
    listed = visit.page("/console/rma").text
    assert [it in listed for it in ("Closed", "NV-77001", "cannot be read")] == [True] * 3
    assert [it.action for it in fleet.trail() if it.action.startswith("rma")] == ["rma_numbered", "rma_closed"]


def test_closing_a_case_that_awaits_approval_ends_its_request(fleet, visit):
    case_store = CaseStore(fleet.settings.rma_dir)
    case_store.save(case := Case("165-1", "n1", KnownGpu(PCI, "GPU-1", "165-1"), "2027-01-04T12:00:00Z"))
    fleet.break_and_work("n1", needs="rma")
    assert fleet.incident().pending_request.plan == ["rma"]
    visit.submit(f"/console/rma/{case_store.folder_of(case).name}/close")
    assert (fleet.incident().reason, fleet.incident().pending_request) == ("approval_rejected", None)
    case.stage, case.reference = Stage.FILED, str(case_store.archive_of(case))
    assert (case.status, replace(case, reference="https://tracker.example/1").status) == ("not sent", "filed")


def test_the_report_takes_any_period(fleet, visit):
    with fleet.store.writing() as tx:
        starts = (fleet.now - timedelta(days=it) for it in (1, 30, 60, 200))
        tx.imported.store([PastIncident("n1", it, it) for it in starts], {})
    periods = ("period=last-quarter", "since=2026-12-01&until=2027-01-01", "until=2026-10-01", "period=all&since=")
    assert [len(visit.get(f"/console/report.csv?{it}").text.splitlines()) - 1 for it in periods] == [2, 1, 1, 4]
    assert "/console/report.html?period=all&until=2026-10-01" in visit.page("/console/report?until=2026-10-01").links
    assert "is not a time" in visit.page("/console/report?since=soon", 422).text
