"""Opens the files that people have saved, and reads the lists of nodes that they type."""

from __future__ import annotations

import gzip
import io
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

from ansible_collections.gpu.runbooks.plugins.module_utils.model.job import expand_hostlist

from ..errors import BadInput

_MAX_NODES = 10_000
_GZIP = b"\x1f\x8b"
# By their first bytes.
_OTHER_PACKINGS = {b"PK\x03\x04": "zip", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bzip2"}


def names_in(hostlist: str) -> list[str]:
    try:
        names = list(islice(expand_hostlist(hostlist), _MAX_NODES + 1))
    except ValueError:
        names = []
    if not names or hostlist.count("[") != hostlist.count("]"):
        raise BadInput(f"{hostlist[:200]!r} is not a list of nodes such as gpu[01-04,07]")
    if len(names) > _MAX_NODES:
        raise BadInput(f"{hostlist[:200]} has more than {_MAX_NODES:,} nodes")
    return names


@contextmanager
def opened(file: str, option: str, max_unpacked_mib: int, gaps: list[str] | None = None) -> Iterator[TextIO]:
    """A file that may be gzipped, or - for standard input. Any error in reading it names the option and the file.

    With `gaps`, gzip data that is cut off is noted there, and read as far as it goes.
    """
    try:
        with _as_text(file, max_unpacked_mib, gaps) as stream:
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadInput(f"{option} {file[:200]}: its gzip data is cut off or damaged") from None
    except OSError as error:
        raise BadInput(f"{option} {file[:200]} cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise BadInput(f"{option} {file[:200]}: {error}") from None


class _Unpacked(gzip.GzipFile):
    def __init__(self, packed: io.BufferedReader[Any], max_mib: int, gaps: list[str] | None) -> None:
        super().__init__(fileobj=packed)
        self._max_mib, self._gaps = max_mib, gaps

    def readinto(self, buffer: Any) -> int:
        if self.tell() > self._max_mib * 1024**2:
            raise ValueError(f"it unpacks to more than {self._max_mib} MiB")
        try:
            return super().readinto1(buffer)
        except EOFError:
            if self._gaps is None:
                raise
            self._gaps.append(f"{self.name}: its gzip data is cut off")
            return 0


def _as_text(file: str, max_unpacked_mib: int, gaps: list[str] | None) -> TextIO:
    stream: io.BufferedReader[Any] = io.BufferedReader(io.FileIO(sys.stdin.fileno() if file == "-" else file))
    if stream.peek(2).startswith(_GZIP):
        stream = io.BufferedReader(_Unpacked(stream, max_unpacked_mib, gaps), 1 << 16)
    first = stream.peek(4)[:4]
    if packing := "tar" if stream.peek(262)[257:262] == b"ustar" else _OTHER_PACKINGS.get(first):
        raise ValueError(f"it is packed with {packing}; unpack it first")
    return io.TextIOWrapper(stream, json.detect_encoding(first), errors="replace")
