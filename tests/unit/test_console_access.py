"""Who gets into the console, and whose forms it takes."""

import re
from datetime import timedelta
from pathlib import Path

import httpx
import pytest

from gpu_runbooks.console import actions, fleet_pages, incident_pages, job_pages, on_call_pages, report_pages, search
from tests.support.console import console_of, fleet_with_tokens
from tests.support.fleet import REBOOT
from tests.support.service import APPROVERS_TOKEN, TOKEN


def paths(method):
    pages = (actions, fleet_pages, incident_pages, job_pages, on_call_pages, report_pages, search)
    routes = (route for it in pages for route in it.router.routes if method in route.methods)
    return ["/console" + re.sub(r"\{.*?\}", "1", route.path) for route in routes]


PAGES, FORMS = paths("GET"), paths("POST")


@pytest.fixture
def fleet(make_fleet):
    fleet = fleet_with_tokens(make_fleet)
    fleet.break_and_work("n1", needs=REBOOT)
    return fleet


@pytest.fixture
def visit(fleet):
    with console_of(fleet) as visit:
        yield visit


def is_in(visit):
    return visit.get("/console/").status_code == 200


def decisions(fleet):
    return [it.action for it in fleet.trail() if it.actor in ("oncall", "the sender")][1:]


def test_every_page_and_form_needs_a_sign_in(fleet, visit):
    answers = [*map(visit.get, PAGES), *(visit.submit(path, approval=1) for path in FORMS)]
    assert {it.headers["Location"].partition("?")[0] for it in answers} == {"/console/sign-in"}
    assert decisions(fleet) == []


def test_signing_in_leads_to_the_page_that_was_wanted_and_never_to_another_site(visit):
    then = visit.page("/console/incidents?state=waiting").field("then")
    answer = visit.sign_in(f" {APPROVERS_TOKEN}\n", then=then)
    assert answer.headers["Location"] == "/console/incidents?state=waiting"
    assert {"HttpOnly", "SameSite=lax"} <= set(answer.headers["Set-Cookie"].split("; "))
    for then in ("https://example.org/", "//example.org", "@example.org", ".example.org"):
        assert visit.sign_in(then=then).headers["Location"].startswith("/console/")


def test_a_wrong_token_is_refused_and_no_token_is_logged_or_stored(visit, caplog, fleet):
    assert [visit.sign_in(token).status_code for token in ("", "wrong-secret", "é")] == [401] * 3
    assert not is_in(visit)
    visit.sign_in()
    kept = caplog.text + "".join(file.read_text("latin-1") for file in Path("state").glob("*.db"))
    assert not [it for it in ("wrong-secret", APPROVERS_TOKEN, *visit.cookies.values()) if it in kept]


def test_the_senders_token_is_read_only(fleet, visit):
    visit.sign_in(TOKEN)
    assert "may only read" in visit.page("/console/incidents/1").text
    assert {visit.submit(path, approval=1).status_code for path in FORMS} == {403}
    assert decisions(fleet) == ["signed_in"]


@pytest.mark.parametrize(
    "how",
    [
        {"csrf_token": ""},
        {"csrf_token": "é"},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
        {"headers": {"Origin": "http://127.0.0.1:1"}},
        {"headers": {"Origin": "null"}},
    ],
)
def test_a_form_from_another_site_does_nothing(fleet, visit, how):
    visit.sign_in()
    forms = [*FORMS, "/console/sign-out", "/console/sign-in"]
    assert {visit.submit(path, approval=1, token=TOKEN, **how).status_code for path in forms} == {403}
    assert decisions(fleet) == ["signed_in"]
    assert is_in(visit)


def test_a_csrf_token_from_before_the_sign_in_and_an_endless_form_are_refused(visit):
    csrf_token = visit.page("/console/sign-in").field("csrf_token")
    visit.sign_in()
    assert visit.submit("/console/pause", csrf_token=csrf_token).status_code == 403
    assert visit.submit("/console/pause", comment="x" * 20_000).status_code == 413


def test_a_sign_in_holds_on_another_replica_until_its_token_is_changed(fleet, visit):
    visit.sign_in()
    for token, holds in ((APPROVERS_TOKEN, True), ("a-new-token-for-the-approver", False)):
        Path("oncall").write_text(token)
        with console_of(fleet) as replica:
            replica.cookies = visit.cookies
            assert is_in(replica) is holds


def test_a_sign_in_ends_with_signing_out_and_after_twelve_hours(fleet, visit):
    visit.sign_in()
    copied = httpx.Cookies(visit.cookies)
    visit.submit("/console/sign-out")
    visit.cookies = copied
    assert not is_in(visit)
    visit.sign_in()
    assert is_in(visit)
    fleet.now += timedelta(hours=12)
    assert not is_in(visit)


def test_an_upload_needs_an_approver_the_forms_token_and_a_size_within_the_limit(fleet, visit, monkeypatch):
    def upload(token=None):
        data = {"csrf_token": token or visit.page("/console/sign-in").field("csrf_token")}
        sheet = {"file": ("past.csv", "node,started_at,resolved_at\nn1,2026-12-01,\n")}
        return visit.post("/console/report/import", data=data, files=sheet).status_code

    visit.sign_in(TOKEN)
    refusals = [upload()]
    visit.sign_in()
    refusals.append(upload("of another site"))
    with monkeypatch.context() as patch:
        patch.setattr("gpu_runbooks.console.report_pages._MAX_UPLOAD", 100)
        refusals.append(upload())
    assert (refusals, [it for it in fleet.trail() if it.action == "imported"]) == ([403, 403, 413], [])
    assert (upload(), fleet.trail()[-1].action) == (200, "imported")
