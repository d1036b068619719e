"""The service role on a throw-away host, with real pip and systemd-analyze, and the receiver with real amtool."""

import json
import site
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from gpu_runbooks.settings.sections import Service
from tests.support import systemd_host
from tests.support.commands import ROOT, SCRIPTS, execute
from tests.support.servers import free_port

PYTHON = Path(sys.executable).resolve()
RECEIVER = ROOT / "deploy/alertmanager-receiver.yml"
# Each has "s3cret" in it, to be looked for in the output.
TOKEN = 's3cret {{ 6 * 7 }} $HOME %h "é" \\1 0123456789'
APPROVERS = {"day shift": "s3cret-of-the-day-shift"}
PAGE = "json://user:s3cret@127.0.0.1:9/{{ 6 * 7 }}"


class Unsafe(yaml.SafeDumper):
    """As a site writes text that has braces in it."""


Unsafe.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("!unsafe" if "{{" in text else "tag:yaml.org,2002:str", text)
)


def wheel(folder):
    """The real commands, with their libraries taken from the tests' environment, since there is no index here."""
    info = "gpu_runbooks-0.dist-info"
    files = {
        "checkout.pth": f"import site; site.addsitedir({site.getsitepackages()[0]!r})",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: gpu-runbooks\nVersion: 0\nProvides-Extra: postgresql\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\ngpu-runbooks = gpu_runbooks.cli.app:main\n"
        "ansible-inventory = ansible.cli.inventory:main\n",
        f"{info}/RECORD": "",
    }
    path = folder / "gpu_runbooks-0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return str(path)


@pytest.fixture
def host():
    with systemd_host.host([PYTHON.parent, ROOT, SCRIPTS]) as made:
        yield made


@pytest.fixture
def variables(tmp_path):
    port = free_port()
    return {
        "service_package": wheel(tmp_path),
        "service_python": str(PYTHON),
        "service_token": TOKEN,
        "service_approvers": APPROVERS,
        "service_secrets": {"hosts.ini": "[gpu_nodes]\ngpu01 password=s3cret\n"},
        "service_settings": {
            "inventory": "secrets/hosts.ini",
            "service": {"port": port, "stop_grace": 100},
            "notifications": {"page": PAGE},
        },
    }


def deploy(host, folder, hosts, *options, playbook=ROOT / "playbooks/deploy_service.yml"):
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable, "ansible_pipelining": True}
    inventory = {"runbook_service": {"hosts": hosts, "vars": local | {"ansible_become": False}}}
    (folder / "hosts.yml").write_text(yaml.dump(inventory, Dumper=Unsafe))
    argv = (SCRIPTS / "ansible-playbook", "-i", folder / "hosts.yml", playbook)
    # Under a strict umask, as on hardened hosts.
    done = execute(*host.enter, *argv, "--diff", "-vvv", *options, umask=0o077)
    output = done.stdout + done.stderr
    assert "s3cret" not in output
    return done.returncode, output


def test_the_role_from_a_dry_run_to_a_changed_token(host, variables, tmp_path):
    def play(*options, status=0, **changes):
        returned, output = deploy(host, tmp_path, {"head": variables | changes}, *options)
        assert returned == status, output[-5000:]
        return output

    assert "+KillMode=mixed" in play("--check")
    assert (host.changes(), host.calls()) == ([], [])

    play()
    assert host.calls() == ["groupadd", "useradd", "daemon-reload", "enable", "start"]
    config = host.run("cat", "/etc/gpu-runbooks/config.yml")
    assert json.loads(config)["notifications"] == {"page": PAGE}
    assert json.loads(config)["service"]["approvers"]["day shift"] == "secrets/approver-day shift"
    assert host.run("cat", "/etc/gpu-runbooks/secrets/token") == TOKEN + "\n"
    listed = host.run("find", "/etc/gpu-runbooks", "-type", "f", "-printf", "%m %u:%g\n")
    assert set(listed.splitlines()) == {"640 root:gpu-runbooks", "400 gpu-runbooks:gpu-runbooks"}
    assert "TimeoutStopSec=130\n" in host.run("cat", systemd_host.UNIT)
    # It only warns of a directive that it does not know.
    assert "gpu-runbooks" not in host.run("systemd-analyze", "verify", systemd_host.UNIT)

    assert " changed=0 " in play()
    assert host.calls() == []

    rotated = {"service_token": "s3cret-that-is-the-new-one", "service_approvers": {}}
    reckless = variables["service_settings"] | {"mode": "reckless"}
    refusal = play("--skip-tags=install", status=2, **rotated, service_settings=reckless)
    assert "mode: Input should be" in refusal
    assert (host.run("cat", "/etc/gpu-runbooks/config.yml"), host.calls()) == (config, [])

    # That play wrote the token, and this one changes no file that the service reads. The restart is still owed.
    host.run("touch", "/etc/gpu-runbooks/secrets/approver-who left")
    play("--skip-tags=install", service_token=rotated["service_token"])
    assert host.calls() == ["daemon-reload", "restart"]
    assert "who left" not in host.run("ls", "/etc/gpu-runbooks/secrets")


def test_the_role_refuses_before_it_changes_anything(host, variables, tmp_path):
    cases = [
        ({"service_package": "gpu-runbooks"}, "on no package index"),
        ({"service_package": str(tmp_path / "missing.whl")}, "Expected the absolute paths"),
        ({"service_token": " "}, "a token of their own"),
        ({"service_approvers": {"night": TOKEN}}, "a token of their own"),
        ({"service_secrets": {"../key": "s3cret"}}, "may have letters"),
        ({"service_secrets": {"token": "s3cret"}}, "may not be called token"),
        ({"service_settings": {"notifications": {"digest_at": 1080}}}, "in quotes"),
    ]
    # The playbook stops at the first host that fails, so these go through the role side by side.
    role = {"ansible.builtin.import_role": {"name": "gpu.runbooks.service"}}
    (tmp_path / "collections").symlink_to(ROOT / "playbooks/collections")
    (tmp_path / "play.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": [role]}]))
    hosts = {f"case{number}": variables | changes for number, (changes, _) in enumerate(cases)}
    _, output = deploy(host, tmp_path, hosts, playbook=tmp_path / "play.yml")
    for name, (_, saying) in zip(hosts, cases, strict=True):
        assert saying in output.partition(f"fatal: [{name}]")[2].partition("\n}")[0]
    assert host.changes() == []


def test_the_role_knows_the_services_defaults():
    defaults = {name: getattr(Service(), name) for name in ("host", "port", "stop_grace")}
    assert str(defaults) in yaml.safe_load((ROOT / "roles/service/vars/main.yml").read_text())["service_listening"]


def test_alertmanager_takes_the_receiver():
    done = execute("amtool", "check-config", RECEIVER)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "receivers"),
    [
        *((name, "gpu-runbooks,people") for name in ("GPUXidError", "NvidiaGpuMissing", "DCGM Health")),
        *((name, "people") for name in ("DiskFull", "GpuRunbooksBreakerOpen")),
    ],
)
def test_people_still_get_every_alert(name, receivers):
    done = execute("amtool", "config", "routes", "test", f"--config.file={RECEIVER}", f'alertname="{name}"')
    assert done.stdout.strip() == receivers, done.stderr
