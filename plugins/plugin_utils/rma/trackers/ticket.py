"""What every tracker shares: the ticket, its text made safe, and settings whose errors never show a secret."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Mapping
from urllib.parse import urlsplit

ONE_LINE = r"[^\x00-\x1f\x7f]+"
_VISIBLE_ASCII = r"[!-~]+"
_ZERO_WIDTH_SPACE = "\u200b"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
# After a letter or a digit, it is part of an e-mail address.
_AT_SIGN = re.compile(r"(?<![a-z0-9])(@|&#0*64;|&#x0*40;|&commat;)", re.IGNORECASE | re.ASCII)
_JIRA_OPENER = re.compile(r"\{(?=noformat)|\[(?=~)", re.IGNORECASE)
# Trackers take 255 or 256.
_TITLE_BYTES = 250


class FilingError(Exception):
    """One sentence that names the cause. Filing can be tried again."""


@dataclass(frozen=True)
class Ticket:
    key: str
    title: str
    body: str
    archive: Path
    sha256: str
    facts: dict[str, Any]

    def __post_init__(self) -> None:
        # Both go into paths, headers and queries as they are.
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,127}", self.key):
            raise ValueError(f"A ticket's key is up to 128 letters, digits and dashes, not {self.key!r}.")
        if not re.fullmatch(r"[0-9a-f]{64}", self.sha256):
            raise ValueError(f"A ticket's sha256 is 64 lower-case hexadecimal digits, not {self.sha256!r}.")

    @property
    def delivery_id(self) -> str:
        """The same for as long as the key and the archive are."""
        return f"{self.key}-{self.sha256[:16]}"

    @property
    def attachment_name(self) -> str:
        """The checksum tells it from an earlier archive of the same name."""
        return f"{self.sha256[:12]}-{re.sub(r'[^A-Za-z0-9._-]', '_', self.archive.name)[-150:]}"

    def archive_size(self) -> int:
        try:
            return self.archive.stat().st_size
        except OSError as error:
            raise self._unreadable(error) from None

    def read_archive(self) -> bytes:
        try:
            content = self.archive.read_bytes()
        except OSError as error:
            raise self._unreadable(error) from None
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise FilingError(f"The archive {self.archive} does not have the checksum {self.sha256}.")
        return content

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "archive": str(self.archive)}

    def _unreadable(self, error: OSError) -> FilingError:
        return FilingError(f"The archive {self.archive} cannot be read: {error.strerror}.")


def plain(text: str) -> str:
    return _CONTROL.sub("", text).strip()


def without_mentions(text: str) -> str:
    return _AT_SIGN.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", plain(text))


def inside_noformat(text: str) -> str:
    """Text that can neither end Jira's {noformat} block nor mention a user."""
    return _JIRA_OPENER.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", plain(text))


def shortened(text: str, limit: int) -> str:
    """Counted in bytes, which is safe however a tracker counts characters."""
    raw = text.encode()
    return text if len(raw) <= limit else raw[: limit - 6].decode(errors="ignore") + " [...]"


def title(ticket: Ticket, defuse: Callable[[str], str] = plain) -> str:
    return shortened(defuse(" ".join(ticket.title.split())), _TITLE_BYTES) or ticket.key


def description(ticket: Ticket, limit: int, defuse: Callable[[str], str] = plain) -> str:
    """Always says where the archive is, so that the ticket is of use without the attachment."""
    note = defuse(f"The evidence is kept on the Ansible controller at `{ticket.archive}`.\nSHA-256: `{ticket.sha256}`")
    return f"{shortened(defuse(ticket.body), limit - len(note.encode()) - 2)}\n\n{note}"


def quotable(text: str, secrets: list[str]) -> str:
    """What a server said, as a short line without the secrets."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return plain(" ".join(text.split()))[:300].rstrip(".")


class Settings:
    """Reads a tracker's settings. Ansible's ArgumentSpecValidator would quote a wrong value, which may be a token."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = {name: value for name, value in given.items() if value is not None}
        self._unread = set(given)

    def has(self, name: str) -> bool:
        self._unread.discard(name)
        return name in self._given

    def text(self, name: str, pattern: str = ONE_LINE, meaning: str = "one line of text", default: str = "") -> str:
        value = self._value(name, default or None)
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise invalid_field(name, meaning)
        return str(value)

    def texts(self, name: str, pattern: str = ONE_LINE, meaning: str = "lines of text") -> list[str]:
        value = self._value(name, None)
        values = value if isinstance(value, (list, tuple)) else [value]
        if not all(isinstance(it, str) and re.fullmatch(pattern, it) for it in values):
            raise invalid_field(name, meaning)
        return [str(it) for it in values]

    def number(self, name: str, default: float, least: float, most: float) -> float:
        value = self._value(name, default)
        with contextlib.suppress(TypeError, ValueError):
            if not isinstance(value, bool) and least <= float(value) <= most:
                return float(value)
        raise invalid_field(name, f"a number from {least:g} to {most:g}")

    def token(self) -> str:
        return self.text("token", _VISIBLE_ASCII, "ASCII text without spaces or line breaks")

    def url(self, default: str = "", *, query: bool = False) -> str:
        meaning = "an http(s) URL without a user name or password" + ("" if query else ", and without a query")
        url = self.text("url", _VISIBLE_ASCII, meaning, default)
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            reachable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            if reachable and "@" not in parts.netloc and (query or not re.search("[?#]", url)):
                return url if query else url.rstrip("/")
        raise invalid_field("url", meaning)

    def timeout(self) -> float:
        return self.number("timeout", 30, 0.1, 3600)

    def ca_path(self) -> str | None:
        return self.text("ca_path") if self.has("ca_path") else None

    def refuse_unknown(self) -> None:
        if self._unread:
            raise ValueError(f"Unknown field: {', '.join(sorted(map(str, self._unread)))}.")

    def _value(self, name: str, default: object) -> Any:
        if not self.has(name) and default is None:
            raise ValueError(f"The field {name} is missing.")
        return self._given.get(name, default)


def invalid_field(name: str, meaning: str) -> ValueError:
    return ValueError(f"The field {name} must be {meaning}.")
