# SPDX-License-Identifier: MIT
"""Serves "shmctl metrics" over HTTP.

That command needs an administrator, which the server that faces the network must not be. So the
driver runs it for each connection to a socket, from which it reads nothing.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import StreamRequestHandler, TCPServer, UnixStreamServer

from . import shmctl

SERVER_UID = 65534
REQUEST_SECONDS = 3


class Source(StreamRequestHandler):
    timeout = 10

    def handle(self) -> None:
        try:
            answer = HTTPStatus.OK, shmctl.run("metrics")
        except shmctl.Failure as error:
            answer = HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n"
        self.wfile.write(json.dumps(answer).encode())


def start_source(path: Path) -> None:
    path.unlink(missing_ok=True)
    server = UnixStreamServer(str(path), Source)
    os.chown(path, SERVER_UID, SERVER_UID)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def _ask(source: Path) -> tuple[HTTPStatus, str]:
    try:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as answer:
            connection.settimeout(shmctl.TIMEOUT + 5)
            connection.connect(str(source))
            status, text = json.load(answer)
    except (OSError, ValueError) as error:
        return HTTPStatus.SERVICE_UNAVAILABLE, f"this node's driver does not answer: {error}\n"
    return HTTPStatus(status), text


def _give_up(*_: object) -> None:
    raise TimeoutError(f"no whole request within {REQUEST_SECONDS} seconds")


def serve(address: str, port: int, source: Path) -> None:
    """One request at a time, which bounds what the network can make it use."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            # The socket's timeout starts again with each byte.
            signal.alarm(REQUEST_SECONDS)
            try:
                super().handle()
            finally:
                signal.alarm(0)

        def do_GET(self) -> None:
            signal.alarm(0)
            status, text = HTTPStatus.NOT_FOUND, "There is only /metrics.\n"
            if self.path.partition("?")[0] == "/metrics":
                status, text = _ask(source)
            body = text.encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Scrapes would drown the errors."""

    class Server(TCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        allow_reuse_address = True
        request_queue_size = 64

    signal.signal(signal.SIGALRM, _give_up)
    # A container's first process gets only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    Server((address, port), Handler).serve_forever()
