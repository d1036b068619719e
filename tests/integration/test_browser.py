"""The console in real Chromium."""

import shutil
import signal
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Domain
from gpu_runbooks.model.approval import ApprovalStatus
from tests.support.commands import SCRIPTS, until
from tests.support.console import HOSTILE, Visit, console_of, fill_with, fleet_with_tokens
from tests.support.fleet import REBOOT, RESET
from tests.support.servers import free_port
from tests.support.service import APPROVERS_TOKEN, alert, configure, serving

PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
expect.set_options(timeout=240_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def phone(browser):
    """It fails the test on a script's error, a dialog, a breach of the content policy or a request to another site."""
    troubles = []
    with browser.new_context(**PHONE) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "Content Security Policy" in said.text and troubles.append(said.text))
        page.on("request", lambda it: it.url.startswith("http://127.0.0.1:") or troubles.append(it.url))
        yield page
    assert troubles == []


def sign_in(page, address):
    page.goto(address)
    page.get_by_label("Token").fill(APPROVERS_TOKEN)
    page.get_by_role("button", name="Sign in").tap()
    page.get_by_role("button", name="Sign out").wait_for()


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
