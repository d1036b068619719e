"""The playbooks in docs/own-project.md run as they are printed."""

import os
import re

from tests.support.commands import ROOT, SCRIPTS, break_node, execute, machine


def test_the_manuals_examples_check_and_repair_a_node(lab, tmp_path):
    page = (ROOT / "docs/own-project.md").read_text()
    namespace = tmp_path / "collections/ansible_collections/gpu"
    namespace.mkdir(parents=True)
    (namespace / "runbooks").symlink_to(ROOT)
    (tmp_path / "hooks").mkdir()
    for name, text in re.findall(r"(?s)```yaml\n# (\S+)\n(.*?)```", page):
        (tmp_path / name).write_text(text)

    def play(name, *arguments):
        argv = (SCRIPTS / "ansible-playbook", "-i", lab.inventory, tmp_path / name, "--limit", "gpu01", *arguments)
        return execute(*argv, env={**os.environ, "ANSIBLE_COLLECTIONS_PATH": str(tmp_path / "collections")})

    break_node(lab, "xid119")
    assert "Assertion failed" in play("check.yml").stdout
    assert "planned (check_mode)" in play("site.yml", "--check").stdout
    repaired = play("repair.yml")
    assert (repaired.returncode, machine(lab).actions) == (0, ["reset"]), repaired.stdout
    assert "Read the maintenance flag" in repaired.stdout
    assert play("check.yml").returncode == 0
