"""The service as a cautious site turns it on."""

import os
import ssl

import pytest

from tests.support.commands import SCRIPTS, break_node, cli, contents, execute, until
from tests.support.servers import certificate, free_port, http_server
from tests.support.service import APPROVERS_TOKEN, TOKEN, alert, configure, serving


def test_it_observes_until_a_mode_is_set(lab):
    lab.config.write_text("inventory: inventory.yml\nstate_dir: state\n")
    break_node(lab, "xid119")
    before = contents(lab.folder / "nodes")
    with serving(lab) as service:
        service.send(alert("gpu01"))
        assert service.until_settled() == ["no_action"]
        assert "gpu_reset would run" in service.incidents()[0]["message"]
    assert contents(lab.folder / "nodes") == before


def test_a_pause_a_page_and_an_approval_over_tls(lab, tmp_path):
    public, key = certificate(tmp_path)
    (tmp_path / "oncall").write_text(f"{APPROVERS_TOKEN}\n")
    settings = {"tls_certificate": str(public), "tls_key": str(key), "approvers": {"oncall": str(tmp_path / "oncall")}}
    break_node(lab, "xid119")
    pages = []
    with http_server(lambda request: (pages.append(request.json), (200, {}))[1]) as url:
        nobody = f"json://127.0.0.1:{free_port()}/hunter2"
        notifications = {"page": [nobody, url.replace("http", "json")], "notify": nobody}
        configure(lab, mode="approve", service=settings, notifications=notifications)
        assert cli(lab.config, "pause", "--node", "gpu01", "--until", "1h")[1]["pauses"][0]["scope"] == "node gpu01"
        with serving(lab, trust=ssl.create_default_context(cafile=public)) as service:
            service.send(alert("gpu01"))
            until(lambda: service.incidents()[0]["reason"] == "paused")
            assert cli(lab.config, "resume", "--node", "gpu01") == (0, {"pauses": []})
            assert "Xid 119 on GPU 3" in until(lambda: pages, 180)[0]["message"]
            assert cli(lab.config, "status")[1]["scopes"][0]["out_of_service"] == {"used": 1, "limit": 3}
            assert (lab.show()["gpu01"]["in_service"], lab.show()["gpu01"]["actions"]) == (False, [])

            service.client.post("/api/v1/incidents/1/approve", headers={"Authorization": f"Bearer {APPROVERS_TOKEN}"})
            until(lambda: service.incidents()[0]["state"] == "recovered", 180, pause=0.5)
            assert 'gpu_runbooks_phase_seconds_count{phase="act"} 1.0' in service.client.get("/metrics").text
    assert (lab.show()["gpu01"]["in_service"], lab.show()["gpu01"]["actions"]) == (True, ["reset"])
    trail = cli(lab.config, "audit", "--incident", "1")[1]["entries"]
    assert [it["actor"] for it in trail if it["action"] == "approval_granted"] == ["oncall"]
    assert any("notifications.page.0" in it["message"] for it in service.entries())
    assert not any(secret in service.log.read_text() for secret in (TOKEN, APPROVERS_TOKEN, "hunter2"))


@pytest.mark.parametrize(
    ("token", "settings", "saying"),
    [
        (" ", {}, "serve needs a token"),
        (TOKEN, {"service": {"tls_certificate": "config.yml", "tls_key": "config.yml"}}, "tls_key cannot be used"),
        (TOKEN, {"modes": [{"groups": "pilto", "mode": "auto"}]}, "no group 'pilto'"),
    ],
)
def test_it_does_not_start_with_a_bad_setting(lab, token, settings, saying):
    configure(lab, **settings)
    argv = [SCRIPTS / "gpu-runbooks", "--config", lab.config, "serve", "--port", free_port()]
    done = execute(*argv, env={**os.environ, "GPU_RUNBOOKS_TOKEN": token})
    assert (done.returncode, saying in done.stderr) == (2, True), done.stderr
