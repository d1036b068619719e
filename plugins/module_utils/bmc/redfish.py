"""A node's power through Redfish's ComputerSystem."""

from __future__ import annotations

import contextlib
from functools import cached_property, partial
from typing import Any

from .access import Access, BmcError, Unsupported
from .identity import Identity
from .power import OFF, Power
from .redfish_http import Service

# Worth trying where a BMC does not say what it allows.
_USUAL_RESETS = ["PowerCycle", "ForceOff", "On"]
_OTHER_CAUSES = ("PowerButtonPress", "RTCWakeup", "WatchdogExpiration", "OSSoftRestart", "SystemCrash", "ThermalEvent")


def _at(document: Any, *names: str) -> Any:
    for name in names:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _items(document: Any, name: str) -> list[Any]:
    found = _at(document, name)
    return found if isinstance(found, list) else []


def _system_id(link: str) -> str:
    return link.rstrip("/").rpartition("/")[2]


class Redfish:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._service = Service(access)

    def identity(self) -> Identity:
        system = self._system()
        return Identity(system.get("UUID"), system.get("SerialNumber"), system.get("HostName"))

    def is_on(self) -> bool:
        return self._state() != OFF

    def other_restart_cause(self) -> str:
        cause = self._system().get("LastResetCause")
        return str(cause) if cause in _OTHER_CAUSES else ""

    def cycle(self) -> str:
        action = _at(self._system(), "Actions", "#ComputerSystem.Reset")
        target = _at(action, "target")
        if not isinstance(target, str):
            raise BmcError(f"The BMC at {self._service.url} offers no reset action for {self._system_link}.")
        allowed = self._allowed_resets(action)

        def reset(kind: str) -> None:
            self._service.post(target, {"ResetType": kind})

        on = "ForceOn" if "ForceOn" in allowed and "On" not in allowed else "On"
        power = Power(self._state, partial(reset, on), self._access.power_timeout)
        if not self.is_on():
            return power.turn_on()
        if "PowerCycle" in allowed:
            with contextlib.suppress(Unsupported):
                return power.cycle(partial(reset, "PowerCycle"))
        if "ForceOff" not in allowed or on not in allowed:
            offered = self._access.quotable(", ".join(allowed))
            raise BmcError(f"The BMC at {self._service.url} takes no PowerCycle, nor ForceOff and On ({offered}).")
        return power.off_and_on(partial(reset, "ForceOff"))

    def _allowed_resets(self, action: dict[str, Any]) -> list[str]:
        allowed = _items(action, "ResetType@Redfish.AllowableValues")
        if not allowed and isinstance(action.get("@Redfish.ActionInfo"), str):
            for parameter in _items(self._service.get(action["@Redfish.ActionInfo"]), "Parameters"):
                if _at(parameter, "Name") == "ResetType":
                    allowed = _items(parameter, "AllowableValues")
        return [str(kind) for kind in allowed] or _USUAL_RESETS

    def _state(self) -> str:
        state = self._system().get("PowerState")
        if not isinstance(state, str):
            raise BmcError(f"The BMC at {self._service.url} reports no power state for {self._system_link}.")
        return state

    def _system(self) -> dict[str, Any]:
        return self._service.get(self._system_link)

    @cached_property
    def _system_link(self) -> str:
        collection = self._service.get("/redfish/v1/Systems")
        links = [str(_at(member, "@odata.id") or "") for member in _items(collection, "Members")]
        named, partial_list = self._access.system, bool(collection.get("Members@odata.nextLink"))
        if named:
            chosen = [link for link in links if _system_id(link) == named]
        elif len(links) == 1:
            chosen = links
        else:
            # An HGX tray appears as a system of its own beside its host.
            chosen = [link for link in links if not _system_id(link).lower().startswith("hgx_baseboard")]
        if len(chosen) == 1 and chosen[0] and (named or not partial_list):
            return chosen[0]
        listed = (", ".join(map(_system_id, links)) or "none") + (" and more" if partial_list else "")
        problem = f"has no system {named}" if named else "needs to be told which system is the node"
        raise BmcError(f"The BMC at {self._service.url} {problem}; it lists {listed}.")
