"""Trackers over HTTP: a webhook, and issues in GitHub, Gitea and Jira.

The client follows no redirect, and its errors show only a URL's host.
"""

from __future__ import annotations

import base64
import contextlib
import json
import re
import uuid
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from ssl import SSLEOFError
from typing import Any, Iterator
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode, urlsplit

from ansible.module_utils.urls import open_url

from .ticket import (
    FilingError,
    Settings,
    Ticket,
    description,
    inside_noformat,
    quotable,
    shortened,
    title,
    without_mentions,
)

# Too large, of a forbidden type, or attachments are off for the site or for this user.
_ATTACHMENT_REFUSALS = (400, 403, 404, 413, 415, 422)
_HANG_UPS = (BrokenPipeError, ConnectionResetError, SSLEOFError)
_REPOSITORY = r"[A-Za-z0-9_][A-Za-z0-9_.-]*/(?!\.+$)[A-Za-z0-9_.-]+"
# GitHub takes 65,536, and the marker needs some.
_FORGE_BODY_BYTES = 65_000
_MAX_PAGES = 200
# Jira takes 32,767, and the {noformat} lines need some.
_JIRA_BODY_BYTES = 32_000
_MAX_UNINDEXED = 50
# Deleted and hidden issues leave gaps in the numbers.
_LONGEST_GAP = 3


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


class _Forge:
    """What GitHub and Gitea share."""

    def __init__(self, api: str, settings: Settings, headers: dict[str, str], fields: dict[str, Any]) -> None:
        token = settings.token()
        self._repository = settings.text("repository", _REPOSITORY, "owner/name")
        self._issues = f"/repos/{self._repository}/issues"
        self._rest = Rest(api, settings, {"Authorization": f"token {token}", **headers}, [token])
        self._fields = fields

    def file(self, ticket: Ticket) -> str:
        body = description(ticket, _FORGE_BODY_BYTES, without_mentions)
        # It outlasts a change of title, and an issue that merely mentions the key does not have it.
        marker = f"<!-- gpu-runbooks: {ticket.key} -->"
        with self._rest.reading_answers():
            issue = self._open_issue(marker)
            if issue is None:
                new = {"title": title(ticket, without_mentions), "body": f"{marker}\n\n{body}"}
                issue = self._rest.call("POST", self._issues, {**new, **self._fields})
            elif not any(ticket.sha256 in text for text in (issue["body"], *self._comments(issue))):
                self._comment(issue, body)
            self._attach(issue, ticket)
            return str(issue["html_url"])

    def close(self, reference: str, comment: str) -> None:
        body = shortened(without_mentions(comment), _FORGE_BODY_BYTES)
        number = re.search(r"/issues/([0-9]+)$", reference)
        with self._rest.reading_answers():
            issue = self._rest.call("GET", f"{self._issues}/{number[1]}") if number else None
            # After a change of settings, the same number is someone else's issue.
            if issue is None or issue["html_url"].lower() != reference.lower():
                raise FilingError(f"The ticket is not an issue of {self._repository} at {self._rest.host}.")
            if body and self._comments(issue)[-1:] != [body]:
                self._comment(issue, body)
            if issue["state"] != "closed":
                self._rest.send("PATCH", self._path(issue), {"state": "closed"})

    def _attach(self, issue: dict[str, Any], ticket: Ticket) -> None:
        """Not every forge's API takes attachments."""

    def _open_issue(self, marker: str) -> dict[str, Any] | None:
        # Listed, because the search index lags.
        for issue in self._listed(self._issues, "state=open&"):
            if not issue.get("pull_request") and (issue.get("body") or "").startswith(marker):
                return issue
        return None

    def _comments(self, issue: dict[str, Any]) -> list[str]:
        return [comment.get("body") or "" for comment in self._listed(f"{self._path(issue)}/comments")]

    def _comment(self, issue: dict[str, Any], body: str) -> None:
        self._rest.send("POST", f"{self._path(issue)}/comments", {"body": body})

    def _path(self, issue: dict[str, Any]) -> str:
        return f"{self._issues}/{int(issue['number'])}"

    def _listed(self, path: str, query: str = "") -> Iterator[dict[str, Any]]:
        for page in range(1, _MAX_PAGES + 1):
            # GitHub reads per_page, and Gitea limit.
            answer = self._rest.send("GET", f"{path}?{query}per_page=100&limit=100&page={page}")
            yield from json.loads(answer.content)
            if not answer.has_next_page:
                return
        raise FilingError(f"{self._repository} has too many open issues or comments to look through.")


class GitHub(_Forge):
    def __init__(self, settings: Settings) -> None:
        fields = {"labels": settings.texts("labels")} if settings.has("labels") else {}
        super().__init__(
            settings.url("https://api.github.com"), settings, {"Accept": "application/vnd.github+json"}, fields
        )


class Gitea(_Forge):
    def __init__(self, settings: Settings) -> None:
        super().__init__(f"{settings.url()}/api/v1", settings, {}, {})

    def _attach(self, issue: dict[str, Any], ticket: Ticket) -> None:
        limits = self._rest.call("GET", "/settings/attachment")
        if not limits["enabled"] or 0 < limits["max_size"] * 2**20 < ticket.archive_size():
            return
        assets = f"{self._path(issue)}/assets"
        if all(asset["name"] != ticket.attachment_name for asset in self._rest.call("GET", assets) or []):
            self._rest.offer_archive(assets, "attachment", ticket)


def _verbatim(defused: str) -> str:
    return f"{{noformat}}\n{defused}\n{{noformat}}"


class Jira:
    """Version 2 of Jira's API serves both Cloud and Data Center."""

    def __init__(self, settings: Settings) -> None:
        self._url, token = settings.url(), settings.token()
        self._project = settings.text("project", r"[A-Z][A-Z0-9_]*", "a project's key, such as OPS")
        self._issue_type = settings.text("issue_type", default="Task")
        scheme, login = "Bearer", token
        if settings.has("username"):
            scheme, login = "Basic", base64.b64encode(f"{settings.text('username')}:{token}".encode()).decode()
        # Jira takes no upload without the second header.
        headers = {"Authorization": f"{scheme} {login}", "X-Atlassian-Token": "no-check"}
        self._rest = Rest(f"{self._url}/rest/api/2", settings, headers, [token, login])

    def file(self, ticket: Ticket) -> str:
        body = _verbatim(description(ticket, _JIRA_BODY_BYTES, inside_noformat))
        with self._rest.reading_answers():
            issue = self._open_issue(ticket.key) or self._create(ticket, body)
            fields = self._fields(issue, "description,attachment")
            if not any(ticket.sha256 in text for text in (fields.get("description") or "", *self._comments(issue))):
                self._rest.send("POST", f"/issue/{issue}/comment", {"body": body})
            if all(it["filename"] != ticket.attachment_name for it in fields.get("attachment") or []):
                limits = self._rest.call("GET", "/attachment/meta")
                if limits["enabled"] and ticket.archive_size() <= limits["uploadLimit"]:
                    self._rest.offer_archive(f"/issue/{issue}/attachments", "file", ticket)
            return f"{self._site()}/browse/{issue}"

    def close(self, reference: str, comment: str) -> None:
        """Only comments: which transition closes an issue is up to the project's workflow."""
        found = re.fullmatch(r"(.+)/browse/([A-Z][A-Z0-9_]*-[0-9]+)", reference)
        body = _verbatim(shortened(inside_noformat(comment), _JIRA_BODY_BYTES))
        with self._rest.reading_answers():
            if not found or (found[1] != self._url and found[1] != self._site()):
                raise FilingError(f"The ticket is not an issue of the Jira at {self._rest.host}.")
            if comment.strip() and self._comments(found[2])[-1:] != [body]:
                self._rest.send("POST", f"/issue/{found[2]}/comment", {"body": body})

    @cached_property
    def _server(self) -> Any:
        return self._rest.call("GET", "/serverInfo")

    def _is_cloud(self) -> bool:
        return bool(self._server.get("deploymentType") == "Cloud")

    def _site(self) -> str:
        """Where people browse. A scoped token works only through Atlassian's gateway, which serves no pages."""
        return str(self._server["baseUrl"].rstrip("/")) if self._is_cloud() else self._url

    def _create(self, ticket: Ticket, body: str) -> str:
        fields = {
            "project": {"key": self._project},
            "issuetype": {"name": self._issue_type},
            "summary": title(ticket),
            "description": body,
            "labels": [ticket.key],
        }
        return str(self._rest.call("POST", "/issue", {"fields": fields})["key"])

    def _open_issue(self, label: str) -> str | None:
        search = "/search/jql" if self._is_cloud() else "/search"
        # Asked first, so that an issue that is indexed between the two searches is not missed by both.
        newest = self._search(search, "ORDER BY key DESC", 1)
        for issue in self._search(search, f'AND labels = "{label}" AND statusCategory != Done ORDER BY key DESC', 20):
            if self._is_open_with(label, issue):
                return issue
        return self._unindexed_issue(label, int(newest[0].rpartition("-")[2]) if newest else 0)

    def _unindexed_issue(self, label: str, newest: int) -> str | None:
        """The search index lags, but an issue can be read by its number as soon as it exists."""
        gap = 0
        for number in range(newest + 1, newest + 1 + _MAX_UNINDEXED):
            issue = f"{self._project}-{number}"
            matches = self._is_open_with(label, issue)
            if matches:
                return issue
            gap = gap + 1 if matches is None else 0
            if gap == _LONGEST_GAP:
                break
        return None

    def _is_open_with(self, label: str, issue: str) -> bool | None:
        """None where there is no such issue to see."""
        try:
            fields = self._fields(issue, "labels,status")
        except Rejected as error:
            if error.status in (403, 404):
                return None
            raise
        return label in (fields.get("labels") or []) and fields["status"]["statusCategory"]["key"] != "done"

    def _search(self, endpoint: str, rest_of_query: str, limit: int) -> list[str]:
        query = {"jql": f'project = "{self._project}" {rest_of_query}', "fields": "status", "maxResults": limit}
        return [str(issue["key"]) for issue in self._rest.call("GET", f"{endpoint}?{urlencode(query)}")["issues"]]

    def _fields(self, issue: str, names: str) -> dict[str, Any]:
        return dict(self._rest.call("GET", f"/issue/{issue}?fields={names}")["fields"])

    def _comments(self, issue: str) -> list[str]:
        """The latest hundred, oldest first."""
        page = self._rest.call("GET", f"/issue/{issue}/comment?orderBy=-created&maxResults=100")
        return [it["body"] for it in sorted(page["comments"], key=lambda it: int(it["id"]))]
