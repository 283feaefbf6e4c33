# SPDX-License-Identifier: MIT
"""Serves "shmctl metrics" over HTTP. It faces the network, so it runs apart from the driver."""

from __future__ import annotations

import socket
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

from . import shmctl


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self) -> None:
        status, text = HTTPStatus.NOT_FOUND, "There is only /metrics.\n"
        if self.path.partition("?")[0] == "/metrics":
            try:
                status, text = HTTPStatus.OK, shmctl.run("metrics")
            except shmctl.Failure as error:
                status, text = HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n"
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Scrapes would drown the errors."""


def serve(address: str, port: int) -> None:
    """One request at a time, which bounds what the network can make it use."""

    class Server(TCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        allow_reuse_address = True
        request_queue_size = 64

    Server((address, port), Handler).serve_forever()
