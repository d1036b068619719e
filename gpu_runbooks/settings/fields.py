"""The field types of the settings file, and readers for the secrets and certificates that it names."""

from __future__ import annotations

import os
import re
import ssl
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    TypeAdapter,
    ValidationInfo,
)

from ..errors import BadInput

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_SECRET = 65_536
_TEN_YEARS = 10 * 365 * 86400


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def seconds_in(length: str) -> int | None:
    """The seconds in a duration such as 90m. None if the text is not a duration."""
    written = re.fullmatch(r"(\d{1,5}) ?([smhd])", length.strip().lower(), re.ASCII)
    return int(written[1]) * _UNITS[written[2]] if written else None


def _relative_to_settings_file(value: Any, info: ValidationInfo) -> Any:
    """Resolves a relative path against the folder of the settings file."""
    if not isinstance(value, str):
        return value
    return Path(info.context or "", os.path.expanduser(value)) if value else None  # noqa: PTH111


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    return path


def _base_url(text: str) -> str:
    url = TypeAdapter(HttpUrl).validate_python(text)
    if url.username or url.password or url.query or url.fragment:
        raise ValueError("expected a plain address, with no user, password or query in it")
    return str(url).rstrip("/")


Listed = BeforeValidator(lambda value: [] if value is None else value if isinstance(value, list) else [value])
# Accepts a section whose lines are all commented out.
MayBeEmpty = BeforeValidator(lambda value: {} if value is None else value)
FilePath = Annotated[Path, BeforeValidator(_relative_to_settings_file)]
ExistingPath = Annotated[FilePath, AfterValidator(_existing)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Seconds = Annotated[int, Field(gt=0, le=_TEN_YEARS), BeforeValidator(lambda value: seconds_in(str(value)) or value)]


def read_secret(file: Path, setting: str) -> str:
    """Reads a one-line secret. Call this only when it is needed, so that other commands work without access to it."""
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(_LONGEST_SECRET + 1)
    except FileNotFoundError:
        # Leave out the file's name: it may be the secret itself, pasted into the setting by mistake.
        raise BadInput(f"{setting}: expected the path of a file, and {file.parent} has none of that name") from None
    except (OSError, UnicodeError) as error:
        raise BadInput(f"{setting}: {file} cannot be read: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
    secret = text.strip()
    if not secret or not secret.isprintable() or len(text) > _LONGEST_SECRET:
        raise BadInput(f"{setting}: {file} must hold one line, the secret")
    return secret


def read_trust(ca_file: Path | None, setting: str) -> ssl.SSLContext:
    """A TLS context that trusts `ca_file`, or else the system's certificates."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise BadInput(f"{setting}: {ca_file} cannot be read as certificates: {error}") from None
