"""The BMC clients against sushy-tools, and against ipmi_sim through the real ipmitool."""

import os
from dataclasses import replace

import pytest

from ansible_collections.gpu.runbooks.plugins.module_utils.power.client import BmcError, Identity, connect
from tests.support.bmc import PASSWORD, SERIAL, SYSTEM_UUID, ipmi_bmc, redfish_bmc


def test_redfish_cycles_a_node(tmp_path):
    seen = []
    with redfish_bmc(tmp_path / "bmc", on_change=seen.append) as emulator:
        bmc = connect(emulator.access)
        assert bmc.identity() == Identity(SYSTEM_UUID)
        assert bmc.cycle() == "forced the node off and turned it on again"
        assert bmc.is_on()
        assert seen == emulator.changes == ["Off", "On"]


def test_redfish_checks_the_certificate_and_the_password(tmp_path):
    with redfish_bmc(tmp_path / "bmc", on=False) as emulator:
        with pytest.raises(BmcError, match="not trusted"):
            connect(replace(emulator.access, ca_path=None)).cycle()
        with pytest.raises(BmcError, match="CA file"):
            connect(replace(emulator.access, ca_path="absent.pem")).cycle()
        with pytest.raises(BmcError, match="refused the user name or the password"):
            connect(replace(emulator.access, password="wrong")).cycle()
        assert not connect(replace(emulator.access, ca_path=None, validate_certs=False)).is_on()


def test_ipmi_cycles_a_node(tmp_path, monkeypatch):
    monkeypatch.setenv("IPMITOOL_PASSWORD", "another")
    with ipmi_bmc(tmp_path / "bmc", at_off="echo down >>../node", at_on="echo up >>../node") as emulator:
        bmc = connect(emulator.access)
        assert bmc.identity().serial == SERIAL
        assert bmc.identity().confirms(Identity(SYSTEM_UUID))
        assert bmc.cycle() == "power-cycled the node"
        assert emulator.changes == ["Off", "On"]
    assert (tmp_path / "node").read_text() == "down\nup\n"
    assert (os.environ["IPMITOOL_PASSWORD"], os.environ.get("IPMI_PASSWORD")) == ("another", None)


def test_ipmi_only_turns_on_a_node_that_is_off(tmp_path):
    with ipmi_bmc(tmp_path / "bmc", on=False, uuid="0" * 32, serial="To Be Filled By O.E.M.") as emulator:
        bmc = connect(emulator.access)
        assert (bmc.identity(), bmc.is_on()) == (Identity(), False)
        assert bmc.cycle() == "turned the node on; it was off"
        assert emulator.changes == ["On"]


def test_ipmi_with_a_wrong_password_changes_nothing_and_gives_no_identity(tmp_path):
    with ipmi_bmc(tmp_path / "bmc") as emulator:
        bmc = connect(replace(emulator.access, password=f"{PASSWORD}x"))
        for call in (bmc.identity, bmc.cycle):
            with pytest.raises(BmcError, match="opened no IPMI session") as caught:
                call()
            assert PASSWORD not in str(caught.value)
        assert emulator.changes == []
