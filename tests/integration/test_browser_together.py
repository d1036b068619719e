"""Two approvers in real Chromium, on a scripted fleet: one page is live, and the other stays as it was drawn."""

from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from ansible_collections.gpu.runbooks.plugins.action import report_run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.node_history import KnownGpu
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Outcome, Run, Step
from ansible_collections.gpu.runbooks.plugins.plugin_utils.rma.cases import Case, CaseStore, Stage
from gpu_runbooks.engine import reported_runs, rollouts
from gpu_runbooks.engine.survey import Survey
from gpu_runbooks.model.approval import ApprovalStatus
from tests.support.browser import PHONE, sign_in
from tests.support.console import PCI, console_of
from tests.support.fleet import REBOOT, ends
from tests.support.service import APPROVERS_TOKEN, TOKEN

SHEET = "node,started_at,resolved_at,fault,Cause\nn1,2026-12-01 10:00,2026-12-01 {}:00,Xid 79,x\n"


@pytest.fixture
def fleet(make_fleet):
    for name, token in (("oncall", APPROVERS_TOKEN), ("second", "token-of-the-second"), ("sender", TOKEN)):
        Path(name).write_text(token)
    service = {"approvers": {"oncall": "oncall", "second": "second"}, "token_file": "sender"}
    return make_fleet(nodes=8, service=service, changes={"r581": {"then": "driver_reload"}})


@pytest.fixture
def stale(browser):
    with browser.new_context(**PHONE, java_script_enabled=False) as context:
        yield context.new_page()


@pytest.fixture
def both_open(fleet, phone, stale):
    def both_open(path):
        for page in (phone, stale):
            page.goto(f"{visit.base_url}/console/{path}")

    with console_of(fleet) as visit:
        sign_in(phone, str(visit.base_url))
        sign_in(stale, str(visit.base_url), "token-of-the-second")
        yield both_open


def tap(page, name):
    page.get_by_role("button", name=name, exact=True).tap()


def tap_together(*taps):
    """Each form is sent before any answer is awaited."""
    sent = []
    for page, name in taps:
        page.route("**/console/**", lambda it: sent.append(it) if it.request.method == "POST" else it.continue_())
        with page.expect_request(lambda it: it.method == "POST"):
            page.get_by_role("button", name=name, exact=True).tap(no_wait_after=True)
    while len(sent) < len(taps):
        taps[0][0].wait_for_timeout(10)
    for route in sent:
        route.continue_()
    for page, _ in taps:
        page.unroute("**/console/**")


def done_by(fleet, action):
    return [it.actor for it in fleet.trail() if it.action == action]


def test_an_approval_and_a_rejection_at_the_same_moment_give_one_answer(fleet, phone, stale, both_open):
    fleet.break_and_work("n1", needs=REBOOT)
    both_open("incidents/1")
    tap_together((phone, "Approve"), (stale, "Reject"))
    for page in (phone, stale):
        expect(page.get_by_role("button", name="Reject", exact=True)).to_have_count(0)
    (answer,) = fleet.incident().approvals
    is_granted = answer.status is ApprovalStatus.GRANTED
    assert answer.approver == ("oncall" if is_granted else "second")
    expect((stale if is_granted else phone).locator("main")).to_contain_text("does not wait for an answer")
    fleet.work()
    assert fleet.acts == ({"n1": [REBOOT]} if is_granted else {})


def test_a_rejection_is_taken_back_once_and_the_new_request_names_an_open_breaker(fleet, phone, stale, both_open):
    fleet.break_and_work("n1", needs=REBOOT)
    fleet.control.answer(1, ApprovalStatus.REJECTED)
    both_open("incidents/1")
    tap(phone, "Take the rejection back")
    expect(phone.locator("#timeline")).to_contain_text("Rejection withdrawn")
    fleet.work()
    tap(stale, "Take the rejection back")
    expect(stale.locator("#decision")).to_contain_text("Drain and reboot")
    assert (done_by(fleet, "rejection_withdrawn"), len(fleet.incident().approvals)) == (["oncall"], 2)
    fleet.break_and_work("n2", "n3", "n4", "n5")
    expect(phone.locator("#decision")).to_contain_text("A pause or an open breaker covers this node")


def test_a_rollout_is_started_once_resumed_from_its_canary_and_finished(fleet, phone, stale, both_open):
    def change_ends(node, reason):
        fleet.script("maintain", ends(node, "maintain", reason, fenced=not reason.status.succeeded, steps=[drained]))
        for _ in range(2):
            with fleet.store.writing() as tx:
                rollouts.advance(tx, fleet.settings, fleet.inventory, Survey(tx.now))
            if "run" in vars(fleet):
                fleet.work(after=60)

    drained = Step("drain", "no work was running")
    both_open("rollouts")
    for page in (phone, stale):
        page.get_by_label("A group, or nodes").fill("n1")
    tap_together((phone, "Start the rollout"), (stale, "Start the rollout"))
    for page in (phone, stale):
        expect(page.locator("h1")).to_contain_text("Rollout 1 of r581")
    change_ends("n1", Reason.WRONG_DRIVER)
    expect(phone.locator("#progress")).to_contain_text("The canary n1 has failed")
    stale.reload()
    phone.get_by_role("link", name="#1").tap()
    tap(phone, "Resume the rollout")
    expect(phone.locator("h1")).to_contain_text("Running")
    change_ends("n1", Reason.MAINTAINED)
    expect(phone.locator("h1")).to_contain_text("Done")
    tap(stale, "Cancel the rollout")
    expect(stale.locator("main")).to_contain_text("is done already")
    assert (len(done_by(fleet, "rollout_started")), done_by(fleet, "rollout_resumed")) == (1, ["oncall"])


def test_runs_by_hand_show_at_once_also_during_a_pause(fleet, phone, stale, both_open):
    def by_hand(run, reason):
        report = report_run.describe(Outcome("n1", reason.status, reason, "Said.", run), {}, "dana")
        now = fleet.now.timestamp()
        with fleet.store.writing() as tx:
            reported_runs.record(tx, replace(report, started_at=now - 180, ended_at=now))

    fleet.control.pause("fleet", None)
    both_open("")
    by_hand(Run("quarantine", "0a1b", fenced=True, steps=[Step("fence", "drained")]), Reason.QUARANTINED)
    expect(phone.locator("#out")).to_contain_text("dana")
    both_open("incidents/1")
    expect(phone.locator("h1")).to_contain_text("Held")
    fleet.work(after=7200)
    by_hand(Run("return_to_service", "2c3d", steps=[Step("release", "idle")]), Reason.RETURNED)
    expect(phone.locator("h1")).not_to_contain_text("Held")
    tap(stale, "Test and return to service")
    expect(stale.locator("main")).to_contain_text("has changed since you looked")
    both_open("handover")
    expect(phone.locator("#actions tr")).to_have_count(3)
    phone.get_by_label("Since").fill("1h")
    tap(phone, "Show")
    expect(phone.locator("#actions tr")).to_have_count(1)


def test_a_case_that_is_closed_can_no_longer_be_approved_and_an_unsent_one_says_so(fleet, phone, stale, both_open):
    cases = CaseStore(fleet.settings.rma_dir)
    cases.save(case := Case("165-1", "n1", KnownGpu(PCI, "GPU-1", "165-1"), "2027-01-04T12:00:00Z"))
    cases.save(filed := Case("165-2", "n2", KnownGpu(PCI, "GPU-2", "165-2"), case.opened_at))
    cases.save(replace(filed, stage=Stage.FILED, reference=str(cases.archive_of(filed))))
    fleet.break_and_work("n1", needs="rma")
    both_open("incidents/1")
    phone.get_by_role("link", name="RMA", exact=True).tap()
    expect(phone.locator("tr", has_text="165-2")).to_contain_text("Not sent")
    phone.get_by_role("link", name="165-1").first.tap()
    tap(phone, "Close the case")
    expect(phone.locator("h1")).to_contain_text("Closed")
    tap(stale, "Approve")
    expect(stale.locator("main")).to_contain_text("does not wait for an answer")
    assert len(cases.readable()[0]) == 2


def test_a_sheet_is_imported_corrected_and_undone_once(fleet, phone, stale, both_open):
    def upload(text, earlier="keep"):
        if not phone.get_by_label("CSV or JSON Lines").is_visible():
            phone.get_by_text("Import past incidents").tap()
        file = {"name": "past.csv", "mimeType": "text/csv", "buffer": text.encode("utf-16")}
        phone.get_by_label("CSV or JSON Lines").set_input_files(file)
        phone.get_by_label("Earlier imports").select_option(earlier)
        tap(phone, "Import")

    def hours():
        with fleet.store.reading() as tx:
            return [(it.resolved_at - it.started_at).seconds / 3600 for it in tx.imported.all().values()]

    both_open("report")
    upload(SHEET.format(13))
    expect(phone.locator("#import")).to_contain_text("Ignored columns: Cause")
    expect(phone.frame_locator("iframe").locator("body")).to_contain_text("median 3 h")
    upload(SHEET.format(13).replace("10:00", "11:00"), "replace")
    expect(phone.locator("#import")).to_contain_text("1 earlier incidents were removed")
    assert hours() == [2]
    both_open("report")
    for page in (phone, stale):
        page.get_by_text("Import past incidents").tap()
        tap(page, "Undo the last import")
        page.wait_for_load_state()
    expect(stale.locator("main")).to_contain_text("have changed since you looked")
    upload(SHEET.format(99))
    expect(phone.locator("main")).to_contain_text("line 2: resolved_at")
    assert hours() == [3]
    both_open("risk")
    why = phone.locator("tr", has_text="n1").locator(".message").inner_text()
    phone.get_by_role("link", name="n1", exact=True).tap()
    expect(phone.locator("#stops")).to_contain_text(why, ignore_case=True)
    assert "xid 79" in why.lower()
