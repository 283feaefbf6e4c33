# SPDX-License-Identifier: MIT
"""Asks the API server for a namespace's UID, which tells it from earlier ones of its name."""

from __future__ import annotations

import contextlib
import json
import os
import ssl
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path

TIMEOUT = 15


class Failure(Exception):
    """The API server has not said whether the namespace exists."""


class Cluster:
    def __init__(self, account: Path) -> None:
        """account has the files of a service account, which the kubelet renews."""
        self._account = account
        self._host = os.environ["KUBERNETES_SERVICE_HOST"]
        self._port = int(os.environ["KUBERNETES_SERVICE_PORT"])

    def uid(self, namespace: str) -> str | None:
        """None only on the server's word that there is none, since that costs a tenant's memory."""
        try:
            token = (self._account / "token").read_text().strip()
            context = ssl.create_default_context(cafile=self._account / "ca.crt")
            server = HTTPSConnection(self._host, self._port, timeout=TIMEOUT, context=context)
            with contextlib.closing(server):
                headers = {"Authorization": f"Bearer {token}"}
                server.request("GET", f"/api/v1/namespaces/{namespace}", headers=headers)
                reply = server.getresponse()
                body = json.load(reply)
            if reply.status == HTTPStatus.OK:
                return str(body["metadata"]["uid"])
            if body["reason"] == "NotFound" and body["details"]["name"] == namespace:
                return None
            reason = body["message"]
        except (OSError, HTTPException) as error:
            reason = str(error)
        except (ValueError, LookupError, TypeError):
            reason = "its answer is of an unknown form"
        raise Failure(f"cannot get namespace {namespace} from the API server: {reason}")
