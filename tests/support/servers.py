"""Servers on loopback."""

import json
import socket
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import uvicorn

from tests.support.commands import execute, until


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@contextmanager
def http_server(answer):
    """Gives its URL. `answer(request)` returns (status, document), with headers as a third, or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def serve(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body))
            if reply:
                status, document, headers = (*reply, {})[:3]
                content = document if isinstance(document, bytes) else json.dumps(document).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = serve  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def asgi_server(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def daemon(argv, log, ready, **options):
    with log.open("w") as stream:
        child = subprocess.Popen(
            list(map(str, argv)), stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, **options
        )
    try:
        until(lambda: child.poll() is not None or ready())
        assert child.poll() is None, log.read_text()
        yield
    finally:
        child.kill()
        child.wait()


class Daemons:
    """Programs that belong together, with one folder and one environment, until `stop`."""

    def __init__(self, folder, environment):
        self.folder, self.environment, self.daemons = folder, environment, {}

    def spawn(self, name, *arguments, known_as=None):
        with (self.folder / f"{known_as or name}.log").open("w") as log:
            self.daemons[known_as or name] = subprocess.Popen(
                [name, *arguments], cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )

    def stop(self, *names):
        for name in names or list(self.daemons):
            self.daemons[name].kill()
            self.daemons.pop(name).wait()

    def run(self, *argv):
        return execute(*argv, env=self.environment, cwd=self.folder, check=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    public, key = folder / "certificate.pem", folder / "key.pem"
    subject = ("-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1")
    new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", key)
    execute("openssl", "req", "-x509", *subject, *new_key, "-out", public, check=True)
    return public, key
