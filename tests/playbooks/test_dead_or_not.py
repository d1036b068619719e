"""Not every failure of SSH is the node's."""

import pytest

from tests.support.commands import machine, playbook, set_variables

THOROUGH = pytest.mark.thorough


def fail_with(lab, tmp_path, *messages):
    """The last message is repeated."""
    (tmp_path / "said").write_text("".join(f"{message}\n" for message in messages))
    ssh = tmp_path / "ssh"
    ssh.write_text(f"#!/bin/sh\ncat >/dev/null\ncd '{tmp_path}'\nhead -1 said >&2\nsed -i '1{{$!d}}' said\nexit 255\n")
    ssh.chmod(0o755)
    set_variables(lab, ansible_ssh_executable=str(ssh), runbook_down_after=0, runbook_boot_timeout=1)


@pytest.mark.parametrize(
    "message",
    [
        "unix_listener: cannot bind to path /root/.ansible/cp/0f3a: No space left on device",
        pytest.param("fork: Cannot allocate memory", marks=THOROUGH),
        pytest.param("ssh: connect to host gpu01 port 22: Network is unreachable", marks=THOROUGH),
        pytest.param("command-line: line 0: Bad configuration option: controlmastr", marks=THOROUGH),
        "root@gpu01: Permission denied (publickey).",
    ],
)
def test_only_a_node_that_is_silent_counts_as_dead(lab, tmp_path, message):
    fail_with(lab, tmp_path, message)
    done = playbook(lab, "power_cycle")
    assert (machine(lab).actions, machine(lab).drain_reason) == ([], None)
    assert "unknown (unreachable)" in done.stdout
    assert message.rstrip(".") in done.stdout


@pytest.mark.parametrize(
    "message",
    [
        "ssh: connect to host gpu01 port 22: No route to host",
        pytest.param("ssh: connect to host gpu01 port 22: Connection refused", marks=THOROUGH),
        pytest.param("Connection timed out during banner exchange", marks=THOROUGH),
        pytest.param("kex_exchange_identification: read: Connection reset by peer", marks=THOROUGH),
        pytest.param("Timeout, server gpu01 not responding.", marks=THOROUGH),
    ],
)
def test_a_silent_node_is_power_cycled_even_if_the_first_try_said_nothing(lab, tmp_path, message):
    fail_with(lab, tmp_path, "", message)
    playbook(lab, "power_cycle")
    assert machine(lab).actions == ["power_cycle"]
