"""Serves each lab node's metrics on a port of its own."""

from __future__ import annotations

import json
import selectors
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from ..errors import BadInput
from . import metrics
from .fleet import Lab
from .metrics import HostLabel
from .standins import disk

_LOOPBACK = "127.0.0.1"
_LAST_PORT = 65535


class _Exporter(ThreadingHTTPServer):
    def __init__(self, port: int, folder: Path, host_label: str, collect_interval: float) -> None:
        super().__init__((_LOOPBACK, port), _Scrape)
        self.folder, self.host_label, self.collect_interval = folder, host_label, collect_interval
        self.collect()

    def collect(self) -> None:
        self.collected, self.collected_at = disk.load(self.folder), time.time()

    def page(self) -> str | None:
        if not self.collect_interval:
            self.collect()
        if not metrics.answers(disk.load(self.folder)):
            return None
        return metrics.exposition(self.collected, self.collected_at, self.host_label)


class _Scrape(BaseHTTPRequestHandler):
    server: _Exporter

    def do_GET(self) -> None:
        page = self.server.page()
        if page is None:
            return  # It hangs up, which is as near to a dead node as a shared loopback comes.
        if urlsplit(self.path).path != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND, "The metrics are at /metrics")
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_: object) -> None:
        """A line for each scrape would bury the list of nodes."""


@contextmanager
def serving(
    lab: Lab, port: int = 0, host_label: str = HostLabel.OLD, collect_interval: float = 0
) -> Iterator[dict[str, str]]:
    """Gives each node's address. With a collect interval, readings are as stale as the real exporter's."""
    names = lab.names
    if not 0 <= port <= _LAST_PORT + 1 - len(names):
        raise BadInput(f"--port must be 0 to {_LAST_PORT + 1 - len(names)}, since each node takes one")
    with ExitStack() as stack:
        exporters = []
        for offset, name in enumerate(names):
            own = port and port + offset
            try:
                exporter = _Exporter(own, lab.folder / "nodes" / name, host_label, collect_interval)
            except OSError as error:
                raise BadInput(f"{name}'s metrics cannot be served on port {own}: {error.strerror}") from None
            exporters.append(stack.enter_context(exporter))
        addresses = {it.folder.name: f"{_LOOPBACK}:{it.server_port}" for it in exporters}
        targets = [{"targets": [address], "labels": {"instance": name}} for name, address in addresses.items()]
        lab.targets.write_text(json.dumps(targets, indent=2))
        stop = threading.Event()
        thread = threading.Thread(target=_serve, args=(exporters, stop), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield addresses


def _serve(exporters: Sequence[_Exporter], stop: threading.Event) -> None:
    with selectors.DefaultSelector() as selector:
        for exporter in exporters:
            selector.register(exporter, selectors.EVENT_READ, exporter)
        while not stop.is_set():
            for ready, _ in selector.select(0.1):
                ready.data.handle_request()
            for exporter in exporters:
                if 0 < exporter.collect_interval <= time.time() - exporter.collected_at:
                    exporter.collect()
