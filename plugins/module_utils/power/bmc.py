"""What Redfish and IPMI share: access to a BMC, the identity of its machine, and the power cycle itself."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field
from typing import Callable, Optional
from uuid import UUID

from ..base import host
from ..base.records import Record

_ADDRESS = re.compile(
    r"(?:(?P<scheme>https?)://)?(?P<host>\w[\w.-]*|\[[0-9a-f:.]+\])(?::(?P<port>\d{1,5}))?(?:/redfish/v1)?/?",
    re.IGNORECASE | re.ASCII,
)
_BARE_IPV6 = re.compile(r"[0-9a-f]*(:[0-9a-f.]*){2,}", re.IGNORECASE)
# What firmware ships with until a manufacturer fills it in.
_UNSET_UUIDS = {
    UUID(text).bytes for text in ("03000200-0400-0500-0006-000700080009", "12345678-1234-5678-90ab-cddeefaabbcc")
}
_UNSET_TEXT = re.compile(
    r"[\W0]*|x+|f+|0?123456789?0?(abc?(def)?)?|n/?a|none|null|unknown|empty|invalid|unspecified|o\.?e\.?m\.?"
    r"|default( string)?|to be filled.*|not (specified|applicable|available|present|set)"
    r"|((system|chassis|product) )?serial( ?number)?",
    re.IGNORECASE,
)
ON, OFF = "On", "Off"
# Long enough for the GPUs' supplies to drain.
STAY_OFF_SECONDS = 5.0
# A power cycle can finish between two polls, so wait only this long to see the Off state.
NOTICE_SECONDS = 20.0
RETRY_SECONDS = 15.0


class BmcError(Exception):
    """One sentence that names the cause."""


class Refused(BmcError):
    """The BMC did not take the request. After any other error it may have."""


class Unsupported(Refused):
    """The BMC does not offer what was asked for."""


@dataclass
class Endpoint:
    scheme: str | None
    host: str
    port: int | None


@dataclass
class Access(Record):
    # The address is not shown either, because a password may have been put into it.
    address: str = field(repr=False)
    username: str
    password: str = field(repr=False)
    protocol: str = "redfish"
    system: Optional[str] = None
    validate_certs: bool = True
    ca_path: Optional[str] = None
    ipmi_cipher: Optional[int] = None
    timeout: float = 30
    power_timeout: float = 120

    def endpoint(self) -> Endpoint:
        if "@" in self.address:
            raise BmcError("The BMC's address must not hold a user name or password; they have their own settings.")
        found = _ADDRESS.fullmatch(f"[{self.address}]" if _BARE_IPV6.fullmatch(self.address) else self.address)
        if not found or not 0 < int(found["port"] or 1) < 2**16:
            raise BmcError("The BMC's address is not a host, a host:port or an http(s) URL without a path.")
        scheme, host, port = found.groups()
        return Endpoint(scheme.lower() if scheme else None, host.lower(), int(port) if port else None)

    def quotable(self, text: str) -> str:
        """Shorten a BMC's or a program's output to one line, with the password masked."""
        hidden = text.replace(self.password, "***") if self.password else text
        return " ".join(hidden.split())[:300].rstrip(".")


def _swapped(raw: bytes) -> bytes:
    return UUID(bytes=raw).bytes_le


def _byte_orders(raw: bytes) -> set[bytes]:
    """SMBIOS swaps the first three fields and IPMI reverses it all; the writer and the reader each assume one."""
    stored = {raw, _swapped(raw), raw[::-1]}
    return {reading for it in stored for reading in (it, _swapped(it), it[::-1])}


def _real_uuid(text: object) -> str | None:
    try:
        found = UUID(str(text).strip())
    except ValueError:
        return None
    return None if len(set(found.bytes)) == 1 or _byte_orders(found.bytes) & _UNSET_UUIDS else str(found)


def _real_text(text: object) -> str | None:
    return text.strip() if isinstance(text, str) and not _UNSET_TEXT.fullmatch(text.strip()) else None


@dataclass
class Identity(Record):
    uuid: Optional[str] = None
    serial: Optional[str] = None
    # Dell's BMCs have the service tag here, which is what the node gives as its serial number.
    sku: Optional[str] = None

    def __post_init__(self) -> None:
        self.uuid = _real_uuid(self.uuid)
        self.serial = _real_text(self.serial)
        self.sku = _real_text(self.sku)

    def contradicts(self, other: Identity) -> str | None:
        """Why these are different machines, or None."""
        if self.uuid and other.uuid:
            same = UUID(other.uuid).bytes in _byte_orders(UUID(self.uuid).bytes)
            return None if same else f"The UUID {self.uuid} is not {other.uuid}."
        if self.serial and other.serial and not (self._has_serial(other.serial) or other._has_serial(self.serial)):
            return f"The serial number {self.serial} is not {other.serial}."
        return None

    def _has_serial(self, serial: str) -> bool:
        return serial.lower() in (it.lower() for it in (self.serial, self.sku) if it)

    def confirms(self, other: Identity) -> bool:
        """The UUIDs agree, or else the serial numbers."""
        is_comparable = (self.uuid and other.uuid) or (self.serial and other.serial)
        return bool(is_comparable) and self.contradicts(other) is None


@dataclass
class Power:
    state: Callable[[], str]
    request_on: Callable[[], None]
    timeout: float

    def turn_on(self) -> str:
        self._ensure_on()
        return "turned the node on; it was off"

    def cycle(self, request_cycle: Callable[[], None]) -> str:
        """The BMC turns the node off and on."""
        send_error = _send_once(request_cycle)
        went_off = self._wait_for(OFF, min(NOTICE_SECONDS, self.timeout))
        if not self._wait_for(ON, self.timeout):
            self._ensure_on()
            return "power-cycled the node, and turned it on when it stayed off"
        if went_off:
            return "power-cycled the node"
        if send_error:
            raise BmcError(f"It is not known whether the power was cycled, and the node is on: {send_error}")
        return "asked for a power cycle, which the BMC accepted; the node was not seen off, and is on"

    def off_and_on(self, request_off: Callable[[], None]) -> str:
        send_error = _send_once(request_off)
        if not self._wait_for(OFF, self.timeout):
            # It may be off without the BMC saying so.
            if self._read_state() != ON:
                self._ensure_on()
            raise BmcError(
                f"The node was not seen off within {self.timeout:g} s, and will stay off if the request lands late"
                + (f": {send_error}" if send_error else ".")
            )
        time.sleep(STAY_OFF_SECONDS)
        self._ensure_on()
        return "forced the node off and turned it on again"

    def _ensure_on(self) -> None:
        deadline = time.monotonic() + self.timeout
        while True:
            cause = "The BMC accepted the request, but does not report the power as on."
            try:
                self.request_on()
            except BmcError as error:
                cause = str(error)
            if self._wait_for(ON, min(RETRY_SECONDS, deadline - time.monotonic())):
                return
            if time.monotonic() >= deadline:
                raise BmcError(f"The node is left off after {self.timeout:g} s of trying to turn it on: {cause}")

    def _wait_for(self, wanted: str, timeout: float) -> bool:
        return host.poll(self._read_state, lambda state: state == wanted, timeout, longest_pause=1) == wanted

    def _read_state(self) -> str | None:
        """BMCs often fail to answer while the power changes."""
        try:
            return self.state()
        except BmcError:
            return None


def _send_once(request: Callable[[], None]) -> BmcError | None:
    """Send a request once. Returns the error if the request may have arrived despite it."""
    try:
        request()
    except Refused:
        raise
    except BmcError as error:
        return error
    return None
