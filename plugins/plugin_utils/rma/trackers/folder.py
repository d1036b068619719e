"""A ticket as a folder, which appears whole or not at all."""

from __future__ import annotations

import errno
import json
import os
import shutil
import uuid
from pathlib import Path

from .ticket import FilingError, Settings, Ticket, plain, title


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, settings: Settings) -> None:
        self._path = Path(settings.text("path")).expanduser().absolute()

    def file(self, ticket: Ticket) -> str:
        target = self._path / ticket.delivery_id
        draft = self._path / f".{ticket.delivery_id}.{uuid.uuid4().hex}"
        try:
            if not target.is_dir():
                self._fill(draft, ticket)
                draft.rename(target)
            _sync(self._path)
        except OSError as error:
            # Another run may have filed the same ticket meanwhile.
            if error.errno != errno.ENOTEMPTY:
                raise FilingError(f"The ticket cannot be written to {self._path}: {error.strerror}.") from None
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return str(target)

    def close(self, reference: str, comment: str) -> None:
        """A folder is not closed."""

    def _fill(self, draft: Path, ticket: Ticket) -> None:
        files = {
            ticket.attachment_name: ticket.read_archive(),
            "ticket.md": f"# {title(ticket)}\n\n{plain(ticket.body)}\n".encode(),
            "ticket.json": json.dumps(ticket.to_dict(), indent=2).encode(),
        }
        draft.mkdir(parents=True)
        for name, content in files.items():
            (draft / name).write_bytes(content)
            _sync(draft / name)
        _sync(draft)
