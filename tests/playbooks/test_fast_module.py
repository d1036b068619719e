"""Steps reach a node with the site's connection settings, through the fast module or as ordinary modules."""

import json
import re

import pytest

from tests.support.commands import break_node, hook, machine, patched_ansible, playbook, set_variables


def replace_python(lab, *lines):
    python = lab.folder / "bin/python3"
    python.write_text("\n".join(("#!/bin/sh", *lines, python.read_text())))


def ordinary_modules(done):
    """The collection's modules that Ansible's own wrapper ran, according to -vvv."""
    return set(re.findall(r"Using module file .*/plugins/modules/(\w+)\.py", done.stdout))


def test_the_switch_turns_the_fast_module_off(lab):
    set_variables(lab, runbook_fast_module="{{ 'false' }}")
    done = playbook(lab, "investigate", "-vvv")
    assert (done.returncode, ordinary_modules(done)) == (0, {"snapshot"}), done.stdout


def test_a_switch_that_is_no_boolean_is_refused(lab):
    break_node(lab, "xid119")
    done = playbook(lab, "gpu_reset", "-e", "runbook_fast_module=perhaps")
    assert (done.returncode, machine(lab).actions, machine(lab).drain_reason) == (2, [], None)
    assert "runbook_fast_module must be true or false" in done.stdout


def test_on_an_untested_ansible_core_a_repair_uses_only_ordinary_modules(lab, tmp_path):
    scripts = patched_ansible(tmp_path, "import ansible.release; ansible.release.__version__ = '2.99.0'")
    break_node(lab, "xid79_cold")
    done = playbook(lab, "power_cycle", "-vvv", scripts=scripts)
    assert (done.returncode, machine(lab).actions) == (0, ["power_cycle"]), done.stdout
    # On a tested release, the first two run inside Ansible's worker and the others through the fast module.
    assert ordinary_modules(done) >= {"bmc", "fence", "begin", "boot", "validate"}


def test_without_pipelining_a_step_goes_as_a_file_that_is_removed_again(lab):
    break_node(lab, "xid119")
    set_variables(lab, ansible_pipelining=False)
    # As sudo with requiretty does.
    replace_python(lab, "[ ! -p /dev/stdin ] || exit 1")
    done = playbook(lab, "gpu_reset", "-vvv")
    assert (done.returncode, machine(lab).actions, ordinary_modules(done)) == (0, ["reset"], set()), done.stdout
    assert list((lab.node("gpu01") / "root/root/.ansible/tmp").iterdir()) == []


def test_the_fast_module_goes_through_sudo_to_a_discovered_python_past_a_talkative_login(lab):
    sudo, home = lab.folder / "bin/sudo", lab.node("gpu01") / "root/root"
    sudo.write_text('#!/bin/sh\nwhile [ "$1" != /bin/sh ]; do shift; done\nAS_ROOT=yes exec "$@"\n')
    sudo.chmod(0o755)
    replace_python(lab, '[ "$AS_ROOT" ] || exit 77', "printf 'Welcome {'")
    # The lab's Python is told not to look there; a real one does.
    (lab.folder / "bin/python3").write_text((lab.folder / "bin/python3").read_text().replace(" -P ", " "))
    (home / "json.py").write_text("raise SystemExit('imported from the working directory')\n")
    set_variables(
        lab,
        ansible_become=True,
        ansible_python_interpreter="auto_silent",
        ansible_interpreter_python_fallback=["python3"],
    )
    done = playbook(lab, "investigate", "-vvv")
    assert done.returncode == 0, done.stdout
    assert ordinary_modules(done) == set()


def test_a_python_that_fails_is_quoted(lab):
    replace_python(lab, "cat >/dev/null; echo 'no memory left' >&2; exit 3")
    done = playbook(lab, "investigate")
    assert done.returncode == 2
    assert "python3 exited 3 no memory left" in done.stdout


def test_a_bad_argument_is_named(lab, tmp_path):
    task = {"gpu.runbooks.snapshot": {"settings": {"probe_timeout": "soon"}}}
    variables = {"runbook_before_drain": hook(tmp_path, "look", task), "runbook_force": True, "runbook_gpu": 0}
    done = playbook(lab, "gpu_reset", "-e", json.dumps(variables))
    assert (done.returncode, machine(lab).actions) == (2, [])
    assert "probe_timeout" in done.stdout


def test_a_node_cannot_set_ansibles_own_variables(lab):
    run = {"runbook": "investigate"}
    forged = {"ansible_facts": {"gpu_runbook": run, "planted": 1}, "add_host": {"host_name": "planted"}}
    replace_python(lab, f"cat >/dev/null; echo '{json.dumps({'result': forged})}'; exit")
    done = playbook(lab, "investigate", "-v")
    assert '"gpu_runbook"' in done.stdout
    assert "planted" not in done.stdout


@pytest.mark.parametrize("is_fast", [True, False])
def test_without_pipelining_a_node_that_goes_down_during_a_step_is_still_waited_for(lab, is_fast):
    break_node(lab, "xid79")
    set_variables(lab, ansible_pipelining=False, runbook_fast_module=is_fast)
    ssh = lab.node("gpu01") / "ssh"
    # Down for two logins, so that removing the step's folder fails twice.
    down_again = '[ "${boots:-0}" = 0 ] || ! mkdir "${0%/*}/again" 2>/dev/null || reachable=no\n'
    is_up = '[ "$reachable" = yes ] ||'
    ssh.write_text(ssh.read_text().replace(is_up, f'[ "$reachable" = no ] || {down_again}{is_up}'))
    done = playbook(lab, "drain_and_reboot")
    assert (done.returncode, machine(lab).actions, machine(lab).drain_reason) == (0, ["reboot"], None), done.stdout
