"""A node's power through IPMI 2.0 over the network, with ipmitool."""

from __future__ import annotations

import contextlib
import os
import re
from functools import partial
from typing import Iterator

from ..base import host
from .bmc import OFF, ON, Access, BmcError, Identity, Power, Refused

_PORT = 623
_STATE = re.compile(r"^Chassis Power is (on|off)$", re.MULTILINE)
_GUID = re.compile(r"^System GUID *: *(\S+)", re.MULTILINE)
# The one that SMBIOS gives as the system's; the board and the chassis have their own.
_SERIAL = re.compile(r"^ *Product Serial *:(.*)", re.MULTILINE)
_OTHER_CAUSE = re.compile(r"^System restart cause: (.*(?:pushbutton|watchdog|PEF|soft reset|RTC).*)$", re.MULTILINE)
_NO_SESSION = "Unable to establish"
_REFUSAL = re.compile(r"Set Chassis Power Control to \S+ failed: (?!Timeout)")


@contextlib.contextmanager
def _password_in_environment(password: str) -> Iterator[None]:
    # ipmitool would prefer an IPMITOOL_PASSWORD that the login has set.
    before = {name: os.environ.pop(name, None) for name in ("IPMI_PASSWORD", "IPMITOOL_PASSWORD")}
    try:
        os.environ["IPMI_PASSWORD"] = password
        yield
    finally:
        os.environ.pop("IPMI_PASSWORD", None)
        os.environ.update({name: value for name, value in before.items() if value is not None})


class Ipmi:
    def __init__(self, access: Access) -> None:
        at = access.endpoint()
        if at.scheme:
            raise BmcError("For IPMI the BMC's address is a host or a host:port, not a URL.")
        port = str(at.port or _PORT)
        self._access = access
        self._name = f"The BMC at {at.host}:{port}"
        self._argv = ["ipmitool", "-I", "lanplus", "-H", at.host.strip("[]"), "-p", port, "-U", access.username, "-E"]
        if access.ipmi_cipher is not None:
            self._argv += ["-C", str(access.ipmi_cipher)]

    def identity(self) -> Identity:
        guid = _GUID.search(self._run("mc", "guid").output)
        serial = _SERIAL.search(self._run("fru", "print", "0").output)
        return Identity(guid[1] if guid else None, serial[1] if serial else None)

    def is_on(self) -> bool:
        return self._state() == ON

    def other_restart_cause(self) -> str:
        shown = _OTHER_CAUSE.search(self._run("chassis", "restart_cause").output)
        return shown[1] if shown else ""

    def cycle(self) -> str:
        power = Power(self._state, partial(self._power, "on"), self._access.power_timeout)
        return power.cycle(partial(self._power, "cycle")) if self.is_on() else power.turn_on()

    def _state(self) -> str:
        command = self._run("chassis", "power", "status")
        shown = _STATE.search(command.output)
        if not shown:
            raise BmcError(f"{self._name} reports no power state: {self._output(command)}.")
        return ON if shown[1] == "on" else OFF

    def _power(self, change: str) -> None:
        command = self._run("chassis", "power", change)
        if not command.ok:
            kind = Refused if _REFUSAL.search(command.errors) else BmcError
            raise kind(f"{self._name} did not confirm `chassis power {change}`: {self._output(command)}.")

    def _run(self, *words: str) -> host.Command:
        """The result of a command that reached the BMC, which may have rejected it."""
        with _password_in_environment(self._access.password):
            command = host.run([*self._argv, *words], self._access.timeout)
        if command.status == 127:
            raise Refused(f"ipmitool cannot be run: {self._output(command)}.")
        if command.status is None:
            raise BmcError(f"{self._name} did not answer `{' '.join(words)}` within {self._access.timeout:g} s.")
        if not command.ok and _NO_SESSION in command.errors:
            causes = "the address, user name, password or cipher suite may be wrong"
            raise Refused(f"{self._name} opened no IPMI session, so {causes}: {self._output(command)}.")
        return command

    def _output(self, command: host.Command) -> str:
        return self._access.quotable(f"{command.errors} {command.output}")
