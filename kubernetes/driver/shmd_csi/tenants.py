# SPDX-License-Identifier: MIT
"""Makes a namespace's tenant, with the settings that the cluster's administrator gave it."""

from __future__ import annotations

import json
import re
from pathlib import Path

from . import shmctl

NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Tenants:
    def __init__(self, settings: str) -> None:
        """settings is the chart's value "tenants", as JSON."""
        self._defaults = json.loads(settings)
        self._namespaces = self._defaults.pop("namespaces", {})

    def create(self, namespace: str) -> Path:
        """Makes the tenant or renews its settings, and returns the folder of its socket."""
        if not NAMESPACE.fullmatch(namespace):
            raise ValueError(f"{namespace!r} is not the name of a namespace")
        settings = self._defaults | self._namespaces.get(namespace, {})
        options = [f"--quota={name}={size}" for name, size in settings.get("quotas", {}).items()]
        options.append(f"--keep-idle={settings.get('keepIdle', 'never')}")
        created = json.loads(shmctl.run("--json", "create-tenant", namespace, *options))
        return Path(created["socket"]).parent

    def folders(self) -> dict[str, Path]:
        """Those of all tenants that could be a namespace's."""
        return {
            tenant["name"]: Path(tenant["socket"]).parent
            for tenant in json.loads(shmctl.run("--json", "tenants"))
            if NAMESPACE.fullmatch(tenant["name"])
        }
