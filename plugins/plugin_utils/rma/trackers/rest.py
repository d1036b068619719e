"""The trackers' HTTP client, and the webhook tracker. It follows no redirect, and errors show only a URL's host."""

from __future__ import annotations

import contextlib
import json
import uuid
from dataclasses import dataclass
from http.client import HTTPException
from ssl import SSLEOFError
from typing import Any, Iterator
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit

from ansible.module_utils.urls import open_url

from .ticket import FilingError, Settings, Ticket, quotable

# Too large, of a forbidden type, or attachments are off for the site or for this user.
_ATTACHMENT_REFUSALS = (400, 403, 404, 413, 415, 422)
_HANG_UPS = (BrokenPipeError, ConnectionResetError, SSLEOFError)


class Rejected(FilingError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class CutShort(FilingError):
    """The server hung up while the request was being sent, as proxies do with a large one."""


@dataclass
class Answer:
    content: bytes
    has_next_page: bool


class Rest:
    def __init__(self, url: str, settings: Settings, headers: dict[str, str], secrets: list[str] | None) -> None:
        """With None for the secrets, nothing that the server says is quoted."""
        self.host = urlsplit(url).hostname
        self._url, self._headers, self._secrets = url, headers, secrets
        self._timeout, self._ca_path = settings.timeout(), settings.ca_path()

    def call(self, method: str, path: str, document: object = None) -> Any:
        return json.loads(self.send(method, path, document).content)

    def send(self, method: str, path: str, document: object = None, headers: dict[str, str] | None = None) -> Answer:
        if document is None:
            return self._request(method, path, None, headers or {})
        body = json.dumps(document).encode()
        return self._request(method, path, body, {"Content-Type": "application/json", **(headers or {})})

    def offer_archive(self, path: str, field: str, ticket: Ticket) -> None:
        """Try to attach the archive. A refusal is not an error, since the ticket's text says where the archive is."""
        boundary = uuid.uuid4().hex
        head = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="{field}"; filename="{ticket.attachment_name}"\r\n'
            "Content-Type: application/octet-stream\r\n\r\n"
        )
        body = b"".join((head.encode(), ticket.read_archive(), f"\r\n--{boundary}--\r\n".encode()))
        try:
            with contextlib.suppress(CutShort):
                self._request("POST", path, body, {"Content-Type": f"multipart/form-data; boundary={boundary}"})
        except Rejected as error:
            if error.status not in _ATTACHMENT_REFUSALS:
                raise

    @contextlib.contextmanager
    def reading_answers(self) -> Iterator[None]:
        """A login page or another service at the URL answers in a shape of its own."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise FilingError(f"{self.host} does not answer as this kind of tracker does; check the url.") from None

    def _request(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> Answer:
        try:
            with open_url(
                self._url + path,
                method=method,
                data=body,
                headers={"Accept": "application/json", **self._headers, **headers},
                http_agent="gpu-runbooks",
                timeout=self._timeout,
                ca_path=self._ca_path,
                follow_redirects="none",
                use_netrc=False,
            ) as answer:
                return Answer(answer.read(), 'rel="next"' in answer.headers.get("Link", ""))
        except HTTPError as answer:
            raise Rejected(f"{self.host} answered {answer.code}{self._explanation(answer)}.", answer.code) from None
        except (OSError, HTTPException, ValueError) as error:
            raise self._failure(error) from None

    def _explanation(self, answer: HTTPError) -> str:
        if answer.code < 400:
            return ", a redirect, which is not followed; set the url to the final address"
        detail = ""
        if self._secrets is not None:
            with contextlib.suppress(OSError, HTTPException):
                detail = quotable(answer.read().decode(errors="replace"), self._secrets)
        return f": {detail}" if detail else ""

    def _failure(self, error: Exception) -> FilingError:
        cause = error.reason if isinstance(error, URLError) else error
        if isinstance(cause, FileNotFoundError):
            return FilingError(f"The CA file {self._ca_path} does not exist.")
        # The text of other errors can hold the URL or a header.
        detail = str(cause) if isinstance(cause, OSError) else type(cause).__name__
        cut_short = isinstance(error, URLError) and isinstance(cause, _HANG_UPS)
        return (CutShort if cut_short else FilingError)(f"{self.host} did not answer: {detail.rstrip('.')}.")


class Webhook:
    def __init__(self, settings: Settings) -> None:
        headers = {"Authorization": f"Bearer {settings.token()}"} if settings.has("token") else {}
        # An error page often repeats the path.
        self._rest = Rest(settings.url(query=True), settings, headers, secrets=None)

    def file(self, ticket: Ticket) -> str:
        self._rest.send("POST", "", ticket.to_dict(), {"Idempotency-Key": ticket.delivery_id})
        return f"webhook://{self._rest.host}/{ticket.delivery_id}"

    def close(self, reference: str, comment: str) -> None:
        """A delivery is not closed."""
