"""The body of the bmc module.

It returns no run, because Ansible would mask any text in it that matches the password.
"""

from __future__ import annotations

from typing import Any, Mapping, Protocol

from ..base.records import given
from ..model.outcome import Reason, Stop
from .bmc import Access, BmcError, Identity
from .ipmi import Ipmi
from .redfish import Redfish

ARGUMENTS = {
    "state": {"type": "str", "required": True, "choices": ["checked", "explained", "cycled"]},
    "uuid": {"type": "str"},
    "serial": {"type": "str"},
    "access": {
        "type": "dict",
        "options": {
            **{name: {"type": "str"} for name in ("address", "username", "system", "ca_path")},
            **{name: {"type": "float"} for name in ("timeout", "power_timeout")},
            "protocol": {"type": "str", "choices": ["redfish", "ipmi"]},
            "password": {"type": "str", "no_log": True},
            "validate_certs": {"type": "bool"},
            "ipmi_cipher": {"type": "int"},
        },
    },
}


class Bmc(Protocol):
    def identity(self) -> Identity:
        """The machine whose power this BMC controls."""

    def is_on(self) -> bool:
        """A node that is on its way up or down counts as on."""

    def other_restart_cause(self) -> str:
        """What last restarted the node, if the BMC knows that it was not one of its own power commands."""

    def cycle(self) -> str:
        """Cut the power and restore it, or only turn on a node that is off. Says what it did."""


def connect(access: Access) -> Bmc:
    """Checks the settings. Nothing is sent until the first question."""
    if access.protocol == "redfish":
        return Redfish(access)
    if access.protocol == "ipmi":
        return Ipmi(access)
    raise BmcError(f"The BMC's protocol is redfish or ipmi, not {access.protocol!r}.")


def answer(parameters: Mapping[str, Any], check_mode: bool) -> dict[str, Any]:
    access, cycles = given(parameters["access"]), parameters["state"] == "cycled"
    try:
        if not all(access.get(name) for name in ("address", "username", "password")):
            advice = "Set its address, username and password in runbook_bmc, or cycle the power by hand."
            raise Stop(Reason.NO_BMC, f"The node needs a power cycle, and no BMC is known. {advice}")
        own = Identity(parameters["uuid"] or None, parameters["serial"] or None)
        found = _run_state(Access.from_dict(access), own, "checked" if cycles and check_mode else parameters["state"])
    except BmcError as error:
        return Stop(Reason.BMC_FAILED, f"{error} Check runbook_bmc.").as_result()
    except Stop as stop:
        return stop.as_result()
    return {"changed": cycles, **found}


def _run_state(access: Access, own: Identity, state: str) -> dict[str, Any]:
    bmc = connect(access)
    identity, is_on = bmc.identity(), bmc.is_on()
    difference = identity.contradicts(own)
    if difference:
        raise Stop(Reason.WRONG_BMC, f"The BMC is another machine's. {difference} Correct runbook_bmc.")
    known = "the node's own BMC" if identity.confirms(own) else "a BMC that could not be matched to the node"
    if state == "cycled":
        return {"summary": f"{bmc.cycle()}, through {known}"}
    found = {"summary": f"{known} says that the power is {'on' if is_on else 'off'}", "is_on": is_on}
    return {**found, "other_cause": bmc.other_restart_cause()} if state == "explained" else found
