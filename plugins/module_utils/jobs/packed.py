"""Records that travel compressed, because thousands of ranks say nearly the same."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any, Mapping, TypeVar

from ..base.records import Record

P = TypeVar("P", bound="Packed")

_MOST_BYTES = 256 << 20


@dataclass
class Packed(Record):
    def to_dict(self) -> dict[str, Any]:
        text = json.dumps(super().to_dict(), separators=(",", ":"))
        return {"packed": base64.b64encode(zlib.compress(text.encode())).decode()}

    @classmethod
    def from_dict(cls: type[P], data: Mapping[str, Any]) -> P:
        if "packed" in data:
            try:
                data = json.loads(zlib.decompressobj().decompress(base64.b64decode(data["packed"]), _MOST_BYTES))
            except zlib.error as error:
                raise ValueError(f"the digest is damaged: {error}") from None
        return super().from_dict(data)
