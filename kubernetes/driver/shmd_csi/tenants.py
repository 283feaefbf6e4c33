# SPDX-License-Identifier: MIT
"""Keeps a tenant for as long as its namespace, with the settings that the administrator gave it.

The namespace's UID is an extended attribute of the tenant's folder, so it lasts just as long as the
tenant does. A tenant without one is somebody else's.
"""

from __future__ import annotations

import contextlib
import errno
import json
import logging
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import NAME, shmctl
from .cluster import Cluster

NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
# No pod can read or write a trusted attribute.
ATTRIBUTE = f"trusted.{NAME}.namespace"
# Until it has the attribute, a new tenant has no quota and this KeepIdle=, which nobody would
# choose. By these a driver knows what a killed one has left.
UNFINISHED_SECONDS = 86413

log = logging.getLogger(NAME)


class Refusal(Exception):
    """The namespace cannot have a tenant as things are."""


def _listing() -> dict[str, Any]:
    return {tenant["name"]: tenant for tenant in json.loads(shmctl.run("--json", "tenants"))}


def _is_unfinished(tenant: dict[str, Any]) -> bool:
    settings = tenant["quotas"], tenant["keep_idle_usec"]
    return settings == ({"host": 0}, UNFINISHED_SECONDS * 1_000_000)


class Tenants:
    def __init__(self, settings: str, folder: Path, cluster: Cluster) -> None:
        """settings is the chart's value "tenants", as JSON. folder is shmd's, and writable."""
        self._defaults = json.loads(settings)
        self._namespaces = self._defaults.pop("namespaces", {})
        self._folder = folder
        self._cluster = cluster
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Held from asking for a UID to acting on it: an old answer could remove a new tenant."""
        if not self._lock.acquire(timeout=shmctl.TIMEOUT):
            raise Refusal("earlier requests still wait for shmd or for the API server")
        try:
            yield
        finally:
            self._lock.release()

    def _made_for(self, name: str) -> str | None:
        try:
            return os.getxattr(self._folder / name, ATTRIBUTE).decode()
        except OSError as error:
            if error.errno not in (errno.ENODATA, errno.ENOENT):
                raise
            return None

    def _apply_settings(self, namespace: str) -> Path:
        settings = self._defaults | self._namespaces.get(namespace, {})
        options = [f"--quota={name}={size}" for name, size in settings.get("quotas", {}).items()]
        options.append(f"--keep-idle={settings.get('keepIdle', 'never')}")
        created = json.loads(shmctl.run("--json", "create-tenant", namespace, *options))
        return Path(created["socket"]).parent

    def _remove(self, name: str) -> None:
        try:
            shmctl.run("remove-tenant", name)
        except shmctl.Failure as error:
            raise Refusal(f"cannot remove the tenant of an earlier {name}: {error}") from None
        log.info("Removed tenant %s, which was of no namespace that exists.", name)

    def provide(self, namespace: str) -> Path:
        """Makes the tenant or renews its settings, and returns the folder of its socket."""
        if not NAMESPACE.fullmatch(namespace):
            raise ValueError(f"{namespace!r} is not the name of a namespace")
        with self._locked():
            uid = self._cluster.uid(namespace)
            if uid is None:
                raise Refusal(f"there is no namespace {namespace}")
            made_for = self._made_for(namespace)
            if made_for == uid:
                return self._apply_settings(namespace)
            if tenant := _listing().get(namespace):
                if made_for is None and tenant["configured"]:
                    return Path(tenant["socket"]).parent
                if made_for is None and not _is_unfinished(tenant):
                    raise Refusal(
                        f"this node has a tenant {namespace} that {NAME} did not make. Remove it, "
                        "or give it to the namespace with a [Tenant] section in shmd.conf."
                    )
                self._remove(namespace)
            unfinished = "--quota=host=0", f"--keep-idle={UNFINISHED_SECONDS}s"
            shmctl.run("create-tenant", namespace, *unfinished)
            os.setxattr(self._folder / namespace, ATTRIBUTE, uid.encode())
            return self._apply_settings(namespace)

    def review(self, renew: bool) -> bool:
        """Removes those whose namespace has gone, and may give the others today's settings.

        Returns whether all went well. One with clients cannot be removed, so it costs no question.
        """
        done = True
        for name, tenant in _listing().items():
            try:
                with self._locked():
                    made_for = self._made_for(name)
                    if made_for is None:
                        continue
                    if not tenant["n_clients"] and self._cluster.uid(name) != made_for:
                        self._remove(name)
                    elif renew:
                        self._apply_settings(name)
            except (Refusal, shmctl.Failure) as error:
                log.warning("Tenant %s stays as it is for now: %s", name, error)
                done = False
        return done
