# SPDX-License-Identifier: MIT
"""Answers the kubelet: its plug-in registration, and CSI's Identity and Node services.

The fields' numbers are those of CSI's csi.proto and of the kubelet's pluginregistration/v1.
"""

from __future__ import annotations

import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable

import grpc  # type: ignore[import-untyped]

from . import NAME, cluster, shmctl
from .protobuf import Message, field
from .tenants import Refusal, Tenants
from .volumes import Volumes

# The kubelet writes these over whatever the pod's author has put under the same keys.
KUBELETS = "csi.storage.k8s.io/"
RETRY_SECONDS = 2

Method = Callable[[Message], bytes]
log = logging.getLogger(NAME)


class Driver:
    def __init__(self, node: str, tenants: Tenants, volumes: Volumes) -> None:
        self._tenants = tenants
        self._volumes = volumes
        self._registered = False
        version = shmctl.run("--version").split()[-1]
        self.services: dict[str, dict[str, Method]] = {
            "pluginregistration.Registration": {
                # Without an endpoint, the kubelet makes its CSI calls on the same socket.
                "GetInfo": lambda _: field(1, "CSIPlugin") + field(2, NAME) + field(4, "1.0.0"),
                "NotifyRegistrationStatus": self._note_registration,
            },
            "csi.v1.Identity": {
                "GetPluginInfo": lambda _: field(1, NAME) + field(2, version),
                "GetPluginCapabilities": lambda _: b"",
                "Probe": lambda _: field(1, field(1, self._registered)),
            },
            "csi.v1.Node": {
                "NodeGetInfo": lambda _: field(1, node),
                "NodeGetCapabilities": lambda _: b"",
                "NodePublishVolume": self._publish,
                "NodeUnpublishVolume": self._unpublish,
            },
        }

    def _note_registration(self, request: Message) -> bytes:
        self._registered = request.flag(1)
        if self._registered:
            log.info("The kubelet has registered %s.", NAME)
        else:
            log.error("The kubelet has refused %s: %s", NAME, request.text(2))
        return b""

    def _target(self, request: Message, number: int) -> Path:
        if not request.text(1):
            raise ValueError("the request has no volume id")
        return self._volumes.parse_target(request.text(number))

    def _publish(self, request: Message) -> bytes:
        target = self._target(request, 4)
        context = request.mapping(8)
        if unknown := sorted(key for key in context if not key.startswith(KUBELETS)):
            raise ValueError(
                f"{NAME} takes no volumeAttributes, so remove {unknown[0][:100]!r}. "
                "The cluster's administrator sets each namespace's quotas."
            )
        if context.get(KUBELETS + "ephemeral") != "true":
            raise ValueError(f"{NAME} has only inline volumes, and needs podInfoOnMount")
        namespace = context.get(KUBELETS + "pod.namespace", "")
        self._volumes.mount(self._tenants.provide(namespace), target)
        log.info("Mounted tenant %s on %r.", namespace, str(target))
        return b""

    def _unpublish(self, request: Message) -> bytes:
        self._volumes.remove(self._target(request, 2))
        return b""


def _handler(node: str, method: Method) -> grpc.RpcMethodHandler:
    """The kubelet puts the text of a failure into the pod's events."""

    def handle(request: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            return method(Message(request))
        except ValueError as error:
            code, text = grpc.StatusCode.INVALID_ARGUMENT, str(error)
        except shmctl.Failure as error:
            code = grpc.StatusCode.UNAVAILABLE
            text = f"shmd on node {node} is down or has refused: {error}"
        except cluster.Failure as error:
            code, text = grpc.StatusCode.UNAVAILABLE, str(error)
        except Refusal as error:
            code, text = grpc.StatusCode.FAILED_PRECONDITION, str(error)
        except OSError as error:
            code, text = grpc.StatusCode.INTERNAL, str(error)
        log.warning("%s", text)
        context.set_code(code)
        context.set_details(text)
        return b""

    return grpc.unary_unary_rpc_method_handler(handle)


def _socket(kubelet: Path) -> Path:
    return kubelet / "plugins_registry" / f"{NAME}.sock"


def _review_tenants(tenants: Tenants, period: float, stop: threading.Event) -> None:
    renewed, delay = False, RETRY_SECONDS
    while not stop.is_set():
        try:
            renewed |= tenants.review(renew=not renewed)
        except (shmctl.Failure, cluster.Failure, OSError) as error:
            log.warning("The tenants stay as they are for now: %s", error)
        stop.wait(period if renewed else min(delay, period))
        delay = min(2 * delay, 30)


def serve(kubelet: Path, node: str, tenants: Tenants, period: float) -> None:
    stop = threading.Event()
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: stop.set())
    driver = Driver(node, tenants, Volumes(kubelet / "pods"))
    # Enough that pods can still be removed while a node's worth of others wait for shmd.
    server = grpc.server(ThreadPoolExecutor(max_workers=128))
    server.add_generic_rpc_handlers(
        [
            grpc.method_handlers_generic_handler(
                service, {name: _handler(node, method) for name, method in methods.items()}
            )
            for service, methods in driver.services.items()
        ]
    )
    # gRPC replaces the socket of a killed driver.
    server.add_insecure_port(f"unix:{_socket(kubelet)}")
    server.start()

    _review_tenants(tenants, period, stop)
    server.stop(grace=5).wait()


def is_registered(kubelet: Path) -> bool:
    with grpc.insecure_channel(f"unix:{_socket(kubelet)}") as channel:
        try:
            reply = channel.unary_unary("/csi.v1.Identity/Probe")(b"", timeout=shmctl.TIMEOUT)
        except grpc.RpcError as error:
            log.error("The driver does not answer: %s", error.details())
            return False
    return Message(reply).message(1).flag(1)
