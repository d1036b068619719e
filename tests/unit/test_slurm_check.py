"""What installing the quick check does to a site's slurm.conf and scripts."""

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.model.outcome import Reason
from ansible_collections.gpu.runbooks.plugins.module_utils.slurm_check import installation
from tests.support import slurm_check
from tests.support.commands import contents
from tests.support.node import stops

EVERY_HOOK = ["prolog", "epilog", "health_check"]


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


class Node:
    def __init__(self, lab, folder):
        self.lab, self.folder, self.conf = lab, folder, folder / "slurm.conf"
        folder.mkdir()
        slurm_check.share(lab, folder)

    def install(self, hooks=EVERY_HOOK, **request):
        return slurm_check.install(self.lab, self.folder, hooks, **request)

    def script(self, name, text):
        file = self.folder / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
        return file

    def is_settled(self, hooks=EVERY_HOOK, **request):
        again = slurm_check.plan(self.lab, self.folder, hooks, **request)
        return not again.files and not again.edits_conf


@pytest.fixture
def node(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(installation, "bundle_sources", lambda: {"__main__.py": ""})
    return Node(lab, tmp_path / "slurm")


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"ClusterName=a\n#Prolog=/old\nTaskProlog=/task\nPrologFlags=Alloc\n",
        b'# caf\xe9\r\n  prolog = "/site/a b" # ours\r\nEpilog=/one\nEpilog=/two\n',
        b"HealthCheckProgram=/usr/sbin/nhc\nHealthCheckInterval=60\n",
        b"HealthCheckInterval=0\n",
    ],
)
def test_dry_run_effect_repetition_and_removal(node, text):
    node.conf.write_bytes(text)
    node.conf.chmod(0o640)
    before = contents(node.folder)
    assert not node.is_settled()
    assert contents(node.folder) == before

    node.install()
    assert node.is_settled()
    assert all(line in node.conf.read_bytes() for line in text.splitlines())
    (copy,) = node.lab.node("gpu01").glob("root/var/lib/gpu-runbooks/slurm-conf/*")
    assert copy.read_bytes() == text

    node.install([])
    assert (node.conf.read_bytes(), node.conf.stat().st_mode & 0o777, node.is_settled([])) == (text, 0o640, True)
    assert names_in(node.folder / "check") == sorted(EVERY_HOOK)


def test_slurm_conf_is_left_alone_unless_the_site_allows(node):
    node.conf.write_text("Prolog=/site/prolog")
    edits = node.install(["prolog"], edit_conf=False).conf.edits
    assert node.conf.read_text() == "Prolog=/site/prolog"
    # Made by hand, the change is recognised.
    node.conf.write_text("\n".join(edits[0].split("`")[3::2]))
    assert slurm_check.plan(node.lab, node.folder, ["prolog"]).conf.edits == []
    assert node.is_settled(["prolog"])


def test_a_line_is_changed_in_the_file_that_has_it_and_a_link_stays_a_link(node):
    (node.folder / "real.conf").write_text("ClusterName=One\nInclude %c.conf\n")
    node.conf.symlink_to("real.conf")
    (node.folder / "one.conf").write_text("Prolog=/site/prolog\n")
    node.install(["prolog", "epilog"])
    assert node.conf.is_symlink()
    assert ["\nProlog=" in (node.folder / name).read_text() for name in ("real.conf", "one.conf")] == [False, True]


@pytest.mark.parametrize(("sites", "checks", "status"), [(0, 0, 0), (0, 3, 1), (7, 3, 7), (0, 1, 0), (0, 127, 0)])
def test_the_sites_script_still_runs_and_only_a_verdict_fails_the_hook(node, sites, checks, status):
    own = node.script("it's theirs", f"echo site; exit {sites}")
    node.conf.write_text(f'Prolog="{own}"\n')
    node.install()
    launcher = node.folder / "check/check"
    launcher.write_text("".join(launcher.read_text().splitlines(keepends=True)[:2]) + f"echo $1; exit {checks}\n")
    done = slurm_check.call(node.folder / "check/prolog")
    assert (done.stdout, done.returncode) == ("site\nprolog\n", status)
    node.install([])
    done = slurm_check.call(node.folder / "check/prolog")
    assert (done.stdout, done.returncode) == ("site\n", sites)


@pytest.mark.parametrize(("pattern", "name"), [("*", "00-gpu-runbooks"), ("p-*.sh", "p-00-gpu-runbooks.sh")])
def test_a_pattern_gets_one_more_script_and_never_ends_up_empty(node, pattern, name):
    own = node.script("prolog.d/p-site.sh", "true")
    node.conf.write_text(f"Prolog={own.parent}/{pattern}\n")
    assert node.install(["prolog"]).conf.edits == []
    assert names_in(own.parent) == [name, own.name]
    node.install([])
    assert names_in(own.parent) == [own.name]

    node.install(["prolog"])
    own.unlink()
    node.install([])
    assert slurm_check.call(own.with_name(name)).returncode == 0


@pytest.mark.parametrize(
    ("text", "request_", "saying"),
    [
        ("Prolog=/a Epilog=/b\n", {}, "line 1: give Prolog one line"),
        ("Prolog=/etc/*/prolog\n", {}, "No script can be added"),
        ("Include gone.conf\n", {}, "gone.conf cannot be read"),
        ("Include slurm.conf\n", {}, "includes itself"),
        ("HealthCheckProgram=/usr/sbin/nhc\n", {}, "switched off"),
        ("", {"options": {"settings": {"thresholds": {"hot_celcius": 80}}}}, "Is hot_celsius meant"),
        ("", {"environment": {"PATH": "/nowhere"}}, "needs scontrol"),
        ("", {"environment": {"A;B": ""}}, "not a variable's"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(node, text, request_, saying):
    node.conf.write_text(text)
    with stops(Reason.BAD_SETTING, saying):
        node.install(**request_)
    assert names_in(node.folder) == ["slurm.conf"]


def test_no_script_of_the_sites_is_overwritten_or_forgotten(node):
    node.conf.write_text("Prolog=/site/prolog\n")
    own = node.script("check/prolog", "true")
    with stops(Reason.BAD_SETTING, "not a file of this role's"):
        node.install()
    own.unlink()
    node.install()
    node.conf.write_text(f"Prolog={own}\n")
    with stops(Reason.BAD_SETTING, "no longer names the site's script"):
        node.install()
