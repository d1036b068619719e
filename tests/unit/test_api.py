"""The routes, around the real engine and store."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ansible_collections.gpu.runbooks.plugins.action import report_run
from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason, Status
from ansible_collections.gpu.runbooks.plugins.module_utils.model.run import Outcome, Run, Step
from gpu_runbooks import documents
from gpu_runbooks.engine import survey
from gpu_runbooks.errors import BadInput
from gpu_runbooks.inventory import ansible
from gpu_runbooks.notify.sender import Sender
from gpu_runbooks.service import api, workers
from gpu_runbooks.service.auth import Callers
from gpu_runbooks.service.context import Context
from gpu_runbooks.service.metrics import MetricsCollector
from gpu_runbooks.settings.sections import Change, Service
from tests.support.fleet import REBOOT, RESET
from tests.support.servers import asgi_server
from tests.support.service import APPROVERS_TOKEN, TOKEN, alert

AS_APPROVER = {"Authorization": f"Bearer {APPROVERS_TOKEN}"}


@pytest.fixture
def fleet(make_fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("GPU_RUNBOOKS_TOKEN", TOKEN)
    (tmp_path / "oncall").write_text(f"\ufeff{APPROVERS_TOKEN}\r\n")
    fleet = make_fleet(rack_size=10, service={"approvers": {"oncall": "oncall"}})
    fleet.context = Context(fleet.settings, fleet.store, fleet, fleet.inventory)
    return fleet


@pytest.fixture
def client(fleet):
    meter = MetricsCollector(fleet.context, Sender.of(fleet.store, fleet.settings.notifications))
    app = api.build(fleet.context, Callers.of(fleet.settings.service), meter.registry)
    with (
        asgi_server(app) as url,
        httpx.Client(base_url=url, timeout=60, headers={"Authorization": f"Bearer {TOKEN}"}) as client,
    ):
        yield client


def routes(client, tag=None):
    paths = client.get("/openapi.json").json()["paths"]
    listed = ((method, path, it) for path, methods in paths.items() for method, it in methods.items())
    return [(method, path.replace("{id}", "1")) for method, path, it in listed if tag in (None, *it["tags"])]


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("alertmanager", alert("n1")),
        ("alertmanager", alert("N1.example.org:9400") | {"version": "1", "orgId": 1, "state": "alerting"}),
        ("diagnoses", alert("n1")),
        ("diagnoses", [{"node": "n1", "xid": 119, "started_at": "2027-01-04T11:59:00Z"}]),
        (
            "nvsentinel",
            {
                "nodeName": "n1",
                "checkName": "SysLogsXIDError",
                "componentClass": "GPU",
                "isFatal": True,
                "errorCode": ["119"],
                "generatedTimestamp": "2027-01-04T11:59:00Z",
            },
        ),
        (
            "gpud?node=n1",
            [
                {
                    "component": "accelerator-nvidia-error-xid",
                    "states": [{"name": "error_xid", "health": "Unhealthy", "reason": "XID 119 detected"}],
                }
            ],
        ),
    ],
)
def test_a_signal_is_stored_and_answered_before_any_playbook_and_only_once(fleet, client, route, body):
    first, again = (client.post(f"/api/v1/{route}", json=body) for _ in range(2))
    assert (first.status_code, again.status_code) == (202, 202)
    joined = {"incidents": [{"id": 1, "node": "n1"}], "jobs": []}
    assert first.json() == {"stored": 1, "duplicates": 0, **joined, "skipped": [], "not_heeded": []}
    assert (again.json()["duplicates"], fleet.plays, [it.xid for it in fleet.incident().signals]) == (1, [], [119])


def test_nvsentinels_exporter_gets_its_token_and_is_never_stuck_on_an_event(fleet, client):
    asked = [client.post("/api/v1/token", auth=("nvsentinel", it)) for it in (TOKEN, APPROVERS_TOKEN, "")]
    assert ([it.status_code for it in asked], asked[0].json()["access_token"]) == ([200, 401, 401], TOKEN)
    stranger = {"nodeName": "cpu01", "checkName": "SysLogsXIDError", "componentClass": "GPU", "isFatal": True}
    assert [client.post(f"/api/v1/{it}", json=stranger).status_code for it in ("nvsentinel", "diagnoses")] == [202, 422]


def test_resolved_never_ends_or_releases_anything(fleet, client):
    fleet.break_and_work("n1", needs=REBOOT)
    resolved = {"alerts": [alert("n1")["alerts"][0] | {"status": "resolved"}]}
    assert client.post("/api/v1/alertmanager", json=resolved).json()["stored"] == 0
    fleet.work()
    assert (fleet.fenced, fleet.incident().state) == (["n1"], "waiting")


def test_a_bad_entry_is_audited_and_the_others_are_stored(fleet, client):
    answer = client.post("/api/v1/diagnoses", json=[{"node": "localhost"}, {"node": "n2"}])
    assert (answer.status_code, answer.json()["stored"], len(answer.json()["skipped"])) == (202, 1, 1)
    assert [it.action for it in fleet.trail()] == ["opened", "signal_refused"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b"{", 422),
        (b"\xff\xfe\x00", 422),
        (b'{"node": "all"}', 422),
        (b'{"node": "n1", "\\ud800\\u0000": 1}', 422),
        (b'{"alerts": 3}', 422),
        (b"[" * 100_000, 422),
        (json.dumps([{"node": "n1"}] * 10_001).encode(), 413),
        (b" " * (documents.MAX_BYTES + 1), 413),
    ],
    ids=lambda it: repr(it)[:30],
)
def test_a_bad_body_is_refused_with_its_cause(fleet, client, body, status):
    answer = client.post("/api/v1/diagnoses", content=body)
    assert (answer.status_code, list(answer.json()), fleet.endings()) == (status, ["error"], [])


def test_ten_thousand_alerts_about_twenty_nodes_are_twenty_incidents(fleet, client):
    alerts = [alert(f"n{1 + it % 20}", f"2027-01-04T11:00:00.{it:06}Z")["alerts"][0] for it in range(10_000)]
    answers = [client.post("/api/v1/alertmanager", json={"alerts": alerts}).json() for _ in range(2)]
    assert ([it["stored"] for it in answers], len(fleet.endings())) == ([10_000, 0], 20)


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x", b"Bearer \xff"])
def test_only_the_watching_routes_answer_without_a_valid_token(client, header, monkeypatch):
    monkeypatch.setattr("gpu_runbooks.service.auth._SECONDS_A_GUESS", 0)
    statuses = {
        path: client.request(method, path, headers={"Authorization": header}, content="{").status_code
        for method, path in routes(client)
    }
    assert {path: status for path, status in statuses.items() if status != 401} == {"/healthz": 200, "/metrics": 200}


def test_the_senders_token_decides_nothing(fleet, client):
    fleet.break_and_work("n1", needs=REBOOT)
    assert [client.request(*route).status_code for route in routes(client, "Deciding")] == [403] * 14
    client.post("/api/v1/diagnoses", json={"job": "7"})
    assert [client.request(*route).status_code for route in routes(client, "Reading")] == [200] * 8


def test_an_approver_is_named_by_the_token(fleet, client):
    fleet.break_and_work("n1", "n2", needs=REBOOT)
    (request,) = client.get("/api/v1/status").json()["awaiting_approval"][0]["approvals"]
    assert (request["evidence"], request["expires_at"]) == (["trouble on n1"], "2027-01-05T12:00:00Z")

    def decide(path, **body):
        return client.post(f"/api/v1/incidents/{path}", headers=AS_APPROVER, json=body)

    refused = [decide("1/approve", approver="boss"), decide("1/approve", approval=9), decide(f"{2**70}/approve")]
    assert [it.status_code for it in refused] == [422, 409, 404]
    assert decide("1/approve", approval=request["id"]).json()["incidents"][0]["approvals"][0]["approver"] == "oncall"
    assert [decide(path).status_code for path in ("1/approve", "2/reject", "2/cancel")] == [409, 200, 200]
    fleet.work()
    assert (fleet.acts, fleet.fenced) == ({"n1": [REBOOT]}, ["n2"])


def test_pause_resume_and_the_breaker_show_in_the_metrics(fleet, client):
    def post(path, **body):
        return client.post(f"/api/v1/{path}", headers=AS_APPROVER, json=body).json()

    def metric(name, **labels):
        samples = (
            it for family in text_string_to_metric_families(client.get("/metrics").text) for it in family.samples
        )
        return next(it.value for it in samples if (it.name, it.labels) == (f"gpu_runbooks_{name}", labels))

    assert post("pause", group="r1", until="2h")["pauses"][0]["until"] == "2027-01-04T14:00:00Z"
    fleet.break_and_work("n1", "n2", "n3")
    fleet.break_and_work("n11", needs=REBOOT)
    assert (metric("paused", scope="group r1"), metric("incidents_waiting", reason="paused")) == (1, 3)
    assert "in the body" in post("resume?group=r1")["error"]
    assert post("resume", group="r1") == {"pauses": []}
    fleet.work(after=60)
    assert [metric("breaker_open", scope=scope) for scope in ("fleet", "rack r1", "rack r2")] == [0, 1, 0]
    assert [metric(f"out_of_service{it}_nodes", scope="fleet") for it in ("", "_limit")] == [len(fleet.fenced), 3]
    assert (metric("approvals", status="pending"), metric("approval_oldest_seconds")) == (1, 60)
    assert post("breaker/reset", rack="r1") == {"reset": ["rack r1"]}
    fleet.work()
    assert metric("incidents", state="recovered") == 3


def test_incidents_are_filtered_and_paged(fleet, client):
    fleet.report("n1", "n2", "n3")

    def ids(**query):
        return [it["id"] for it in client.get("/api/v1/incidents", params=query).json()["incidents"]]

    assert [ids(), ids(limit=2), ids(limit=2, before=2), ids(node="n2"), ids(state="held")] == [
        [1, 2, 3],
        [2, 3],
        [1],
        [2],
        [],
    ]
    for query in ({"state": "gone"}, {"limit": 0}, {"before": 2**70}, {"node": "n\0"}):
        assert client.get("/api/v1/incidents", params=query).json()["error"].startswith(f"{next(iter(query))}: ")


def test_old_artifacts_go_and_the_record_stays(fleet, client):
    fleet.break_and_work("n1")

    def kept_after(days):
        fleet.work(after=days * 86400)
        workers.delete_old_data(fleet.context)
        (incident,) = client.get("/api/v1/incidents/1?output=true").json()["incidents"]
        return incident["runbooks"], [it["output"] for it in incident["attempts"]]

    assert (kept_after(29), kept_after(2)) == (([RESET], ["PLAY RECAP"] * 2), ([RESET], ["", ""]))


def test_the_page_has_every_route_and_loads_nothing_from_outside(client):
    page = client.get("/docs").text
    assert [
        path for method, path in routes(client) if f"{method.upper()} {path.replace('/1', '/{id}')}" not in page
    ] == []
    assert ("<script" in page, "://" in page) == (False, False)


def test_an_approver_cannot_have_the_senders_token_and_no_playbook_gets_it(fleet, tmp_path):
    (tmp_path / "same").write_text(TOKEN)
    with pytest.raises(BadInput, match="oncall: the token is the same as that of the sender"):
        Callers.of(Service(approvers={"oncall": "same"}))
    assert TOKEN not in ansible.environment(fleet.settings).values()


def test_a_null_from_a_script_does_not_pass_for_the_whole_fleet(client):
    client.headers.update(AS_APPROVER)
    client.post("/api/v1/pause")
    for route, body in (
        ("resume", "null"),
        ("resume", '{"node": null}'),
        ("resume", "group:"),
        ("breaker/reset", '{"rack": null}'),
        ("incidents/1/approve", '{"approval": null}'),
        ("incidents/1/approve", '{"approval": true}'),
        ("nvsentinel", ""),
    ):
        assert client.post(f"/api/v1/{route}", content=body).status_code == 422, (route, body)
    assert [it["scope"] for it in client.get("/api/v1/status").json()["pauses"]] == ["fleet"]
    assert client.post("/api/v1/resume").json() == {"pauses": []}


def test_a_resume_and_a_reset_can_name_what_was_seen(fleet, client):
    def post(route, **fields):
        return client.post(f"/api/v1/{route}", json=fields, headers=AS_APPROVER).status_code

    fleet.break_and_work("n1", "n2", "n3")
    fleet.control.pause("node n9", None)
    status = client.get("/api/v1/status").json()
    pause, trip = status["pauses"][0]["id"], status["scopes"][1]["trip"]
    assert [post("resume", pause=it) for it in (None, pause + 1, pause)] == [422, 409, 200]
    assert [post("breaker/reset", trips=it) for it in (None, [], "", [trip + 1], [trip])] == [422, 422, 422, 409, 200]


def test_a_sender_is_told_why_its_alert_is_dropped(fleet, client):
    client.post("/api/v1/alertmanager", json=alert("n1"))
    fleet.control.cancel(1)
    (skipped,) = client.post("/api/v1/alertmanager", json=alert("n1")).json()["skipped"]
    assert skipped["reason"] == "n1: incident 1 was cancelled, so its alerts are dropped until 2027-01-11 12:00 UTC"


def test_a_playbook_elsewhere_reports_its_run_and_a_failure_to_do_so_shows_no_token(fleet, client):
    run = Run("quarantine", "0a1b", fenced=True, steps=[Step("fence", "drained")])
    outcome = Outcome("n1", Status.QUARANTINED, Reason.QUARANTINED, "Out.", run)
    report = report_run.describe(outcome, {}, "dana").to_dict()
    for _ in range(2):
        report_run._post(report, f"{client.base_url}/", f"{TOKEN}\n")
    assert [(it["node"], it["by"]) for it in client.get("/api/v1/status").json()["nodes_out"]] == [
        ("n1", "dana in AWX")
    ]
    with pytest.raises(OSError, match="401") as refusal:
        report_run._post(report, str(client.base_url), "s3cret")
    assert ("s3cret" in str(refusal.value), client.post("/api/v1/runs", json={"by": 1}).status_code) == (False, 422)


def test_an_order_needs_an_approver_and_a_payload_is_told_that_it_is_none(fleet, client):
    order = {"node": "n1", "runbook": "return_to_service"}
    assert (
        "cannot run return_to_service" in client.post("/api/v1/diagnoses", json=order).json()["not_heeded"][0]["reason"]
    )
    order |= {"runbook": "quarantine", "reason": "fan"}
    assert [client.post("/api/v1/orders", json=order, headers=it).status_code for it in ({}, AS_APPROVER)] == [403, 202]
    fleet.work()
    assert (fleet.fenced, [it.actor for it in fleet.trail() if it.action == "ordered"]) == (["n1"], ["oncall"])


def test_a_shift_through_the_api(fleet, client):
    def post(path, **body):
        return client.post(f"/api/v1/{path}", json=body, headers=AS_APPROVER)

    fleet.context.settings = fleet.settings.model_copy(update={"changes": {"r581": Change(then="driver_reload")}})
    fleet.break_and_work("n1", needs=REBOOT)
    assert [post(f"incidents/1/{it}").status_code for it in ("reject", "retry")] == [200, 200]
    fleet.work()
    assert post("notes", text="The vendor comes at nine.", incident=1).status_code == 204
    assert post("rollouts/start", change="r581", nodes="n[2-3]").status_code == 202
    shift = client.get("/api/v1/handover").json()
    assert [(it["waits_for"], it["what"]) for it in shift["waiting"]] == [
        *(("an approver", "Incident 1 on n1"), ("nobody", "Rollout 1 of r581"))
    ]
    assert [(it["actor"], it["node"]) for it in shift["notes"]] == [("oncall", "n1")]
    assert [post(f"rollouts/1/{it}").status_code for it in ("resume", "cancel", "resume")] == [200, 200, 409]
    assert client.get("/api/v1/rollouts").json()["rollouts"][0]["state"] == "cancelled"


def test_the_survey_takes_in_the_runs_that_people_have_started_in_awx(fleet, monkeypatch):
    run = Run("quarantine", "0a1b", fenced=True, steps=[Step("fence", "drained")])
    report = report_run.describe(Outcome("n1", Status.QUARANTINED, Reason.QUARANTINED, "Out.", run), {}, "dana")
    monkeypatch.setattr(fleet, "runs_of_others", lambda since: [report.to_dict()])
    monkeypatch.setattr(survey, "_ask", lambda *_: None)
    for _ in range(2):
        survey.take(fleet.store, fleet.settings, fleet.inventory, fleet)
    assert fleet.endings() == [("n1", "held", "quarantined")]
    assert [it.actor for it in fleet.trail() if it.action == "ran_by_hand"] == ["dana in AWX"]
