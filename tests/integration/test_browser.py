"""The console in real Chromium."""

import re
import signal
import subprocess
from datetime import timedelta

from playwright.sync_api import expect

from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Domain
from gpu_runbooks.model.approval import ApprovalStatus
from gpu_runbooks.model.incident import PastIncident
from tests.support.browser import PHONE, sign_in
from tests.support.commands import SCRIPTS, hook, keep_gpus, machine, set_variables, until
from tests.support.console import HOSTILE, Visit, console_of, fill_with, fleet_with_tokens, inspection_finds
from tests.support.fleet import REBOOT, RESET
from tests.support.servers import free_port
from tests.support.service import APPROVERS_TOKEN, alert, configure, serving


def test_a_reboot_is_approved_on_a_phone_and_the_node_is_seen_to_return(lab, phone, tmp_path):
    (tmp_path / "oncall").write_text(APPROVERS_TOKEN)
    configure(lab, service={"approvers": {"oncall": str(tmp_path / "oncall")}})
    lab.inject("gpu01", "xid79", gpu=3)
    body = alert("gpu01")
    body["alerts"][0]["annotations"] = {"summary": HOSTILE}
    with serving(lab) as service:
        sign_in(phone, service.url)
        service.send(body)
        phone.get_by_title("gpu01: Needs approval").tap()
        expect(phone.locator("#evidence")).to_contain_text("Rule xid_79")
        expect(phone.locator("#context")).to_contain_text(HOSTILE)
        assert [lab.show()["gpu01"][it] for it in ("in_service", "actions")] == [False, []]
        phone.get_by_role("button", name="Approve").tap()
        expect(phone.locator("h1")).to_contain_text("Recovered")
        expect(phone.locator("#timeline")).to_contain_text("Approval granted by oncall")
        expect(phone.locator("#readings")).to_contain_text("missing → answers")
        phone.get_by_role("link", name="Fleet").tap()
        expect(phone.get_by_title("gpu01: No open incident")).to_be_visible()
        service.kill()
        expect(phone.get_by_role("alert")).to_contain_text("The service does not answer")
    assert lab.show()["gpu01"] == {"in_service": True, "healthy": True, "drain_reason": None, "actions": ["reboot"]}


def test_every_page_fits_a_phone_and_runs_no_hostile_text(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=2)
    fill_with(fleet, HOSTILE)
    with console_of(fleet) as visit:
        visit.sign_in()
        sign_in(phone, str(visit.base_url))
        for path in (path for path, page in visit.everywhere().items() if page.tags and "?" not in path):
            phone.goto(f"{visit.base_url}{path}")
            assert phone.locator("html").bounding_box()["width"] == PHONE["viewport"]["width"], path
            assert phone.locator("html").evaluate("page => page.scrollWidth") <= PHONE["viewport"]["width"], path
            assert not any(frame.locator("[onerror]").count() for frame in phone.frames), path


def test_a_comment_outlives_the_redrawing_of_its_form(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=2)
    fill_with(fleet, "plain")
    with console_of(fleet) as visit:
        sign_in(phone, f"{visit.base_url}/console/incidents/1")
        phone.get_by_label("Comment").fill("half a thought")
        fleet.control.answer(1, ApprovalStatus.REJECTED)
        expect(phone.get_by_role("button", name="Approve")).to_have_count(0)
        expect(phone.get_by_label("Comment")).to_have_value("half a thought")


def test_a_request_that_takes_the_place_of_the_one_read_cannot_be_answered_unawares(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=2, mode="approve")
    fleet.break_and_work("n1", cured_by=REBOOT)
    with console_of(fleet) as visit:
        sign_in(phone, f"{visit.base_url}/console/incidents/1")
        expect(phone.locator(".plan")).to_have_text("GPU reset")
        fleet.control.answer(1, ApprovalStatus.GRANTED)
        fleet.work()
        expect(phone.locator(".plan")).to_contain_text("Drain and reboot")
        assert phone.get_by_role("button", name="Approve").count() == 0
        phone.get_by_role("link", name="reload").tap()
        phone.get_by_role("button", name="Approve").tap()
        expect(phone.locator("#decision")).to_contain_text("oncall approved")
    fleet.work()
    assert fleet.acts == {"n1": [RESET, REBOOT]}


def test_buttons_that_are_pushed_from_under_a_finger_wait_a_moment(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=2)
    fleet.break_and_work("n1", needs=REBOOT)
    with console_of(fleet) as visit:
        sign_in(phone, f"{visit.base_url}/console/incidents/1")
        approve = phone.get_by_role("button", name="Approve").element_handle()
        with fleet.store.writing() as tx:
            tx.domains.set("n1", Domain("a rack whose name adds a line to the heading", 18, ""))
        approve.wait_for_element_state("disabled", timeout=20_000)
        approve.wait_for_element_state("enabled")


def test_a_shift_of_two_people_on_phones(lab, phone, browser, tmp_path):
    """Real playbooks: a person's drain, a rejection taken back, an order on a stale page, a hook, and a rollout."""
    for name, token in (("oncall", APPROVERS_TOKEN), ("second", "token-of-the-second")):
        (tmp_path / name).write_text(token)
    keep_gpus(lab, 2, "gpu02")
    held = tmp_path / "held"
    line = {"lineinfile": {"path": str(held), "line": "{{ runbook_outcome.reason }} {{ now() }}", "create": True}}
    set_variables(lab, "gpu02", runbook_on_hold=hook(tmp_path, "hold", {**line, "delegate_to": "localhost"}))
    approvers = {name: str(tmp_path / name) for name in ("oncall", "second")}
    configure(lab, service={"approvers": approvers, "survey_every": 1})
    lab.inject("gpu01", "admin_drain")
    with serving(lab) as service, browser.new_context(**PHONE) as context:
        other = context.new_page()
        sign_in(phone, service.url)
        sign_in(other, f"{service.url}/console/nodes/gpu02", "token-of-the-second")
        expect(phone.locator("#out")).to_contain_text(re.compile("gpu01root.*replacing a fan"))

        phone.goto(f"{service.url}/console/nodes/gpu02")
        phone.get_by_label("Reason").fill(f"smoke {HOSTILE}")
        phone.get_by_role("button", name="Order it").tap()
        expect(phone.locator("h1")).to_contain_text("Held")
        assert "quarantined: oncall: smoke" in lab.show()["gpu02"]["drain_reason"]
        other.get_by_label("Runbook").select_option("drain_and_reboot")
        other.get_by_label("Reason").fill("firmware")
        other.get_by_role("button", name="Order it").tap()
        expect(other.locator("main")).to_contain_text("has changed since you looked")
        expect(phone.locator("#timeline")).to_contain_text("runbook_on_hold has run")

        other.goto(f"{service.url}/console/handover")
        other.get_by_label("Your note").fill("Its board is swapped.")
        other.get_by_role("button", name="Leave the note").tap()
        expect(other.locator("#notes")).to_contain_text("second")
        expect(other.locator("#waiting")).to_contain_text("Incident 1 on gpu02")
        lab.inject("gpu02", "board_replaced", 1)
        expect(phone.locator("#decision")).to_contain_text("gpu-runbooks return-to-service gpu02")
        phone.get_by_role("button", name="Test and return to service").tap()
        expect(phone.locator("h1")).to_contain_text("Recovered")
        phone.goto(f"{service.url}/console/nodes/gpu02")
        expect(phone.locator("#boards")).to_contain_text(machine(lab, "gpu02").gpus[1].serial)

        configure(lab, changes={"r581": {"then": "driver_reload", "driver_version": "581"}})
        until(lambda: "settings_reloaded" in service.log.read_text())
        other.goto(f"{service.url}/console/rollouts")
        other.get_by_label("A group, or nodes").fill("gpu_nodes")
        other.get_by_role("button", name="Start the rollout").tap()
        expect(other.locator("#progress")).to_contain_text("The canary gpu02 has failed")
        expect(other.locator("#nodes")).to_contain_text("It is out of service: replacing a fan")
        other.get_by_role("button", name="Cancel the rollout").tap()
        expect(other.locator("h1")).to_contain_text("Cancelled")
        until(lambda: held.read_text().count("\n") > 1)
    assert [it.split()[0] for it in held.read_text().splitlines()] == ["quarantined", "wrong_driver"]
    assert [it["actions"] for it in lab.show().values()] == [[], ["reload"]]


def test_two_people_answer_at_once_and_a_rejection_is_taken_back(make_fleet, phone, browser):
    fleet = fleet_with_tokens(make_fleet, nodes=2)
    fleet.break_and_work("n1", needs=REBOOT)
    # Without scripts a page stays as it was drawn.
    with console_of(fleet) as visit, browser.new_context(**PHONE, java_script_enabled=False) as context:
        stale = context.new_page()
        for page in (phone, stale):
            sign_in(page, f"{visit.base_url}/console/incidents/1")
        assert phone.get_by_role("button", name="Approve").bounding_box()["y"] < PHONE["viewport"]["height"]
        phone.get_by_role("button", name="Reject").tap()
        phone.get_by_role("button", name="Take the rejection back").wait_for()
        stale.get_by_role("button", name="Approve").tap()
        expect(stale.locator("main")).to_contain_text("does not wait for an answer")
        phone.get_by_role("button", name="Take the rejection back").tap()
        expect(phone.locator("#timeline")).to_contain_text("Rejection withdrawn")
        fleet.work()
        for page in (phone, stale):
            page.goto(f"{visit.base_url}/console/incidents/1")
        for page in (phone, stale):
            page.get_by_role("button", name="Approve").tap()
            expect(page.locator("#decision")).to_contain_text("oncall approved")
    fleet.work()
    assert fleet.acts == {"n1": [REBOOT]}


def test_an_expired_sign_in_leads_back_to_its_page_and_a_second_tab_signs_in(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=2)
    fleet.break_and_work("n1", needs=REBOOT)
    fleet.control.pause("fleet", None)
    with console_of(fleet) as visit:
        second = phone.context.new_page()
        second.goto(f"{visit.base_url}/console/report?since=2026-10-01")
        phone.route("**/live.js", lambda route: route.fulfill(body="", content_type="text/javascript"))
        sign_in(phone, f"{visit.base_url}/console/incidents/1")
        sign_in(second, None)
        expect(second.locator("[name=since]")).to_have_value("2026-10-01")
        expect(phone.locator("#decision")).to_contain_text("A pause or an open breaker covers this node")
        fleet.now += timedelta(hours=13)
        phone.get_by_role("button", name="Approve").tap()
        expect(phone.locator("main")).to_contain_text("had expired, so nothing was changed")
        sign_in(phone, None)
        expect(phone.get_by_role("button", name="Approve")).to_be_visible()


def test_a_case_is_found_numbered_and_closed_and_leads_on_to_the_nodes_return(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=2)
    fill_with(fleet, "1650123")
    fleet.control.answer(1, ApprovalStatus.REJECTED)
    with console_of(fleet) as visit:
        sign_in(phone, f"{visit.base_url}/console/rma")
        phone.locator(".lines a").first.tap()
        phone.get_by_label("Vendor's number").fill("RMA-4711")
        phone.get_by_role("button", name="Save").tap()
        phone.get_by_label("Search").fill("rma-47")
        phone.get_by_label("Search").press("Enter")
        phone.get_by_role("button", name="Close the case").tap()
        expect(phone.locator("h1")).to_contain_text("Closed")
        phone.get_by_role("button", name="Test and return to service").tap()
        expect(phone.locator("#decision")).to_contain_text("oncall ordered return_to_service")


def test_search_finds_boards_and_imported_nodes_and_a_broken_case_hides_no_other(make_fleet, phone):
    fleet = fleet_with_tokens(make_fleet, nodes=4)
    broken = fill_with(fleet, "Old-Node").parent.with_name("broken")
    broken.mkdir()
    (broken / "case.json").write_text("{")
    inspection_finds(fleet, "n4", "lost", "1650002")
    fleet.report("n4")
    fleet.work()
    answers = {
        "50002": "Last seen in n4 as GPU 0",
        "old-node": "Old-Node",
        "gpu-1": "1650002",
        "1659999999999": "is unknown",
    }
    with console_of(fleet) as visit:
        sign_in(phone, f"{visit.base_url}/console/rma")
        expect(phone.locator("main")).to_contain_text("broken/case.json")
        expect(phone.locator(".lines a").first).to_be_visible()
        for query, answer in answers.items():
            phone.get_by_label("Search").fill(query)
            phone.get_by_label("Search").press("Enter")
            expect(phone.locator("main")).to_contain_text(answer)


def test_the_report_is_saved_for_the_last_quarter_and_for_any_dates(make_fleet, phone):
    def incidents_saved():
        with phone.expect_download() as download:
            phone.get_by_role("link", name="Incidents as CSV").tap()
        return len(download.value.path().read_text().splitlines()) - 1

    fleet = fleet_with_tokens(make_fleet, nodes=2)
    with fleet.store.writing() as tx:
        starts = (fleet.now - timedelta(days=it) for it in (1, 30, 60, 200))
        tx.imported.store([PastIncident("n1", it, it) for it in starts], {})
    with console_of(fleet) as visit:
        sign_in(phone, f"{visit.base_url}/console/report")
        phone.get_by_role("link", name="Last quarter").tap()
        phone.wait_for_url("**period=last-quarter*")
        assert incidents_saved() == 2
        phone.get_by_label("From").fill("2026-12-01")
        phone.get_by_label("Up to").fill("2027-01-01")
        phone.get_by_role("button", name="Show").tap()
        phone.wait_for_url("**since=2026-12-01*")
        assert incidents_saved() == 1


def test_the_demo_serves_faults_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    port = free_port()
    argv = [SCRIPTS / "gpu-runbooks", "demo", "--serve", "--port", str(port)]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as demo:
        try:
            address, token = (demo.stdout.readline().split()[-1] for _ in range(2))
            with Visit(base_url=address, timeout=60) as visit:
                visit.sign_in(token)
                until(lambda: "Xid 79" in visit.page("/").text, pause=0.3)
        finally:
            demo.send_signal(signal.SIGINT)
        demo.stdout.read()
    assert (demo.returncode, list(tmp_path.glob("gpu-runbooks-*"))) == (0, [])
