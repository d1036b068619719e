"""When what was read of the inventory may be used again."""

from pathlib import Path

import pytest

from gpu_runbooks.inventory import cache
from gpu_runbooks.inventory.cache import Fingerprint
from gpu_runbooks.inventory.hosts import Inventory, Listing
from gpu_runbooks.settings import Settings


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture(params=["site/hosts.yml", "site"])
def settings(request):
    write("site/hosts.yml", "gpu_nodes: {hosts: {n1: }}")
    write("site/group_vars/all/main.yml", "runbook_stop: no")
    return Settings(inventory=[Path(request.param).absolute()])


@pytest.mark.parametrize(
    "name", ["site/hosts.yml", "site/group_vars/all/main.yml", "site/host_vars/n1.yml", "ansible.cfg"]
)
def test_any_file_that_ansible_would_read_changes_it(settings, name):
    before = Fingerprint.of(settings)
    assert (before.is_static, Fingerprint.of(settings)) == (True, before)
    write(name, "runbook_stop: true")
    assert Fingerprint.of(settings) != before


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("site/hosts.yml", "plugin: amazon.aws.aws_ec2"),
        ("site/hosts.yml", '{"plugin" : "constructed"}'),
        ("site/hosts.yml", "$ANSIBLE_VAULT;1.1;AES256\n00"),
        ("ansible.cfg", "[inventory]\nenable_plugins = cmdb"),
        ("ansible.cfg", "[defaults]\nvars_plugins_enabled = sops"),
    ],
)
def test_what_may_ask_elsewhere_is_not_static(settings, name, text):
    write(name, text)
    assert not Fingerprint.of(settings).is_static


def test_nor_is_a_script_or_ansibles_own_default(settings):
    Path("site/hosts.yml").chmod(0o755)
    assert not Fingerprint.of(settings).is_static
    assert not Fingerprint.of(Settings()).is_static


def test_a_listing_is_remembered_without_its_secrets_until_a_file_changes(settings, monkeypatch):
    document = {
        "all": {"children": ["gpu_nodes"], "vars": {"runbook_bmc": {"password": "secret"}, "runbook_rack": "r1"}},
        "gpu_nodes": {"hosts": ["n1"]},
        "_meta": {"hostvars": {"n1": {"ansible_host": "10.0.0.1", "ansible_password": "secret"}}},
    }
    listed = []
    monkeypatch.setattr(Listing, "load", lambda _: listed.append(1) or Listing(document))
    cache.listing(settings)
    inventory = Inventory.of(cache.listing(settings), settings)
    assert (len(listed), inventory.resolve("10.0.0.1"), inventory.racks) == (1, "n1", {"n1": "r1"})
    (file,) = Path.home().glob(".cache/gpu-runbooks/*")
    assert "secret" not in file.read_text()
    file.write_text("[cut sh")
    cache.listing(settings)
    write("site/hosts.yml", "gpu_nodes: {hosts: {n22: }}")
    cache.listing(settings)
    assert len(listed) == 3
