"""Writes the report's files whole or not at all, so that a full disk leaves the earlier ones as they were."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import BadInput


def write_whole(files: Mapping[str, tuple[Path, bytes]]) -> None:
    """By the option that names each. None is replaced until all are on the disk."""
    drafts: dict[str, tuple[Path, Path]] = {}
    try:
        for option, (file, content) in files.items():
            with _blamed_on(option, file):
                # A pipe or a device must not be replaced by a file.
                if file.exists() and not file.is_file():
                    file.write_bytes(content)
                    continue
                target = Path(os.path.realpath(file))
                drafts[option] = target.with_name(f".report-{secrets.token_hex(8)}"), target
                _draft(*drafts[option], content)
        for option, (draft, target) in drafts.items():
            with _blamed_on(option, target):
                draft.replace(target)
    finally:
        for draft, _ in drafts.values():
            with suppress(OSError):
                draft.unlink()


def _draft(draft: Path, target: Path, content: bytes) -> None:
    with draft.open("xb") as stream:
        if target.exists():
            shutil.copymode(target, draft)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _blamed_on(option: str, file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{option}: {str(file)[:200]} cannot be written: {error.strerror}") from None
