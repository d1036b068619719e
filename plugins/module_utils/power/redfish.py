"""A node's power through Redfish. The credentials go nowhere else, whatever the service links or redirects to."""

from __future__ import annotations

import base64
import contextlib
import json
import ssl
from functools import cached_property, partial
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urljoin, urlsplit

from ansible.module_utils.urls import open_url

from .bmc import OFF, Access, BmcError, Identity, Power, Refused, Unsupported

_PORTS = {"http": 80, "https": 443}
_MAX_REDIRECTS = 3
# Worth trying where a BMC does not say what it allows.
_USUAL_RESETS = ["PowerCycle", "ForceOff", "On"]
_OTHER_CAUSES = ("PowerButtonPress", "RTCWakeup", "WatchdogExpiration", "OSSoftRestart", "SystemCrash", "ThermalEvent")


def _origin(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    return parts.scheme, parts.username, parts.hostname, parts.port or _PORTS.get(parts.scheme)


def _explanation(answer: HTTPError) -> str:
    try:
        error = json.loads(answer.read())["error"]
        details = [it.get("Message") for it in error.get("@Message.ExtendedInfo", [])]
        return str(next(filter(None, details), None) or error["message"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError):
        return str(answer.reason)


class Service:
    def __init__(self, access: Access) -> None:
        at = access.endpoint()
        self.url = f"{at.scheme or 'https'}://{at.host}" + (f":{at.port}" if at.port else "")
        self._access = access
        self._login = base64.b64encode(f"{access.username}:{access.password}".encode()).decode()

    def get(self, link: str) -> dict[str, Any]:
        try:
            document = json.loads(self._request("GET", link))
        except ValueError:
            document = None
        if not isinstance(document, dict):
            raise BmcError(f"{self.url} answered with something that is not Redfish.")
        return document

    def post(self, link: str, document: dict[str, Any]) -> None:
        self._request("POST", link, json.dumps(document))

    def _request(self, method: str, link: str, body: str | None = None) -> bytes:
        url = self.url
        redirects = (301, 302, 307, 308) if method == "GET" else (307, 308)
        for _ in range(_MAX_REDIRECTS + 1):
            url = self._resolve(url, link)
            try:
                return self._send(method, url, body)
            except HTTPError as answer:
                if answer.code not in redirects:
                    raise self._rejection(method, url, answer) from None
                link = answer.headers.get("Location", "")
            except (OSError, HTTPException, ValueError) as error:
                raise self._failure(error) from None
        raise Refused(f"The BMC at {self.url} redirects without end.")

    def _resolve(self, base: str, link: str) -> str:
        try:
            url = urljoin(base, link)
            if _origin(url) == _origin(self.url):
                return url
        except ValueError:
            pass
        raise Refused(f"The BMC at {self.url} points to another address, where its password is not sent.")

    def _send(self, method: str, url: str, body: str | None) -> bytes:
        headers = {"Authorization": f"Basic {self._login}", "Accept": "application/json", "OData-Version": "4.0"}
        with open_url(
            url,
            method=method,
            data=body,
            headers={**headers, "Content-Type": "application/json"} if body else headers,
            timeout=self._access.timeout,
            validate_certs=self._access.validate_certs,
            ca_path=self._access.ca_path,
            follow_redirects="none",
            use_netrc=False,
            # A proxy in the environment is meant for the internet, not for the management network.
            use_proxy=False,
        ) as answer:
            return bytes(answer.read())

    def _rejection(self, method: str, url: str, answer: HTTPError) -> BmcError:
        if answer.code == 401:
            return Refused(f"The BMC at {self.url} refused the user name or the password.")
        explanation = self._access.quotable(_explanation(answer).replace(self._login, "***"))
        kind = Unsupported if answer.code in (400, 405, 501) else Refused if 400 < answer.code < 500 else BmcError
        return kind(f"The BMC at {self.url} answered {answer.code} to {method} {urlsplit(url).path}: {explanation}.")

    def _failure(self, error: Exception) -> BmcError:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Refused(f"The certificate of the BMC at {self.url} is not trusted: {cause.verify_message}.")
        if isinstance(cause, FileNotFoundError):
            return Refused(f"The CA file {self._access.ca_path} does not exist.")
        return BmcError(f"The BMC at {self.url} did not answer: {self._access.quotable(str(cause))}.")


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
        return Identity(system.get("UUID"), system.get("SerialNumber"), system.get("SKU"))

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
