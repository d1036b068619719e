"""A ticket as an e-mail. One that is sent again has the same Message-ID."""

from __future__ import annotations

import contextlib
import smtplib
import ssl
from email import policy
from email.message import EmailMessage
from email.utils import formatdate

from .ticket import FilingError, Settings, Ticket, description, invalid_field, quotable, title

_ADDRESS = r"[A-Za-z0-9_%+=.'-]+@[A-Za-z0-9.-]+"
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_BODY_BYTES = 500_000
_TOO_LARGE = 552


class Mail:
    def __init__(self, settings: Settings) -> None:
        self._host = settings.text("host", r"[A-Za-z0-9_.-]+|[0-9A-Fa-f]*(:[0-9A-Fa-f.]*){2,}", "a host without a port")
        self._security = settings.text("security", "|".join(_PORTS), "starttls, tls or none", "starttls")
        self._port = int(settings.number("port", _PORTS[self._security], 1, 65535))
        self._sender = settings.text("sender", _ADDRESS, "a bare e-mail address")
        self._to = settings.texts("to", _ADDRESS, "a bare e-mail address, or a list of them")
        if not self._to:
            raise invalid_field("to", "at least one address")
        self._attachment_bytes = settings.number("max_attachment_mb", 10, 0, 1000) * 1e6
        self._timeout, self._ca_path = settings.timeout(), settings.ca_path()
        self._username = self._password = ""
        if any([settings.has("username"), settings.has("password")]):
            # smtplib can log in with nothing else.
            self._username = settings.text("username", "[ -~]+", "ASCII text")
            self._password = settings.text("password", "[ -~]+", "ASCII text")
            if self._security == "none":
                raise invalid_field("security", "starttls or tls where a password is sent")

    def file(self, ticket: Ticket) -> str:
        attach = ticket.archive_size() <= self._attachment_bytes
        try:
            try:
                self._send(self._message(ticket, attach))
            except smtplib.SMTPResponseException as error:
                if not attach or error.smtp_code != _TOO_LARGE:
                    raise
                self._send(self._message(ticket, attach=False))
        except smtplib.SMTPAuthenticationError:
            raise FilingError(f"The mail server {self._host} refused the user name or the password.") from None
        except OSError as error:
            detail = quotable(str(error), [self._password])
            raise FilingError(f"The mail server {self._host} did not take the message: {detail}.") from None
        return self._message_id(ticket)

    def close(self, reference: str, comment: str) -> None:
        """An e-mail is not closed."""

    def _message_id(self, ticket: Ticket) -> str:
        return f"<{ticket.delivery_id}@{self._sender.partition('@')[2]}>"

    def _message(self, ticket: Ticket, attach: bool) -> EmailMessage:
        message = EmailMessage(policy.SMTP)
        message["From"], message["To"] = self._sender, ", ".join(self._to)
        # An encoded word would be decoded, and could hold a line break.
        message["Subject"] = title(ticket).replace("=?", "= ?")
        message["Date"], message["Message-ID"] = formatdate(usegmt=True), self._message_id(ticket)
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(description(ticket, _BODY_BYTES), cte="quoted-printable")
        if attach:
            message.add_attachment(
                ticket.read_archive(), "application", "octet-stream", filename=ticket.attachment_name
            )
        return message

    def _send(self, message: EmailMessage) -> None:
        with contextlib.closing(self._connect()) as server:
            if self._security == "starttls":
                server.starttls(context=self._context())
            if self._username:
                server.login(self._username, self._password)
            refused = server.send_message(message, self._sender, self._to)
            # The message is accepted, however the goodbye goes.
            with contextlib.suppress(OSError):
                server.quit()
        if refused:
            raise FilingError(f"The mail server {self._host} refused {', '.join(refused)}, and took the others.")

    def _connect(self) -> smtplib.SMTP:
        if self._security == "tls":
            return smtplib.SMTP_SSL(self._host, self._port, timeout=self._timeout, context=self._context())
        return smtplib.SMTP(self._host, self._port, timeout=self._timeout)

    def _context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self._ca_path)
        except OSError as error:
            raise FilingError(f"The CA file {self._ca_path} cannot be used: {error.strerror}.") from None
