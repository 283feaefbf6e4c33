# SPDX-License-Identifier: MIT
"""The CSI driver with a real shmd and real mounts. driver.sh runs this in a mount namespace.

Requests are made by protobuf's own library, so that the driver's decoder is not its own judge.
"""

import contextlib
import errno
import json
import os
import random
import select
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory
from shmd_csi.tenants import UNFINISHED_SECONDS

SETTINGS = {
    "quotas": {"host": "8Mi"},
    "keepIdle": "never",
    "namespaces": {"big": {"quotas": {"host": "64Mi"}}, "brief": {"keepIdle": "1h"}},
}
KUBELETS = "csi.storage.k8s.io/"


def describe_messages():
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="test.proto", syntax="proto3")
    for name, fields in {
        "Entry": {"key": 1, "value": 2},
        "Publish": {"volume_id": 1, "target_path": 4},
        "Unpublish": {"volume_id": 1, "target_path": 2},
    }.items():
        message = file.message_type.add(name=name)
        for key, number in fields.items():
            message.field.add(name=key, number=number, type=kinds.TYPE_STRING)
    add = file.message_type[1].field.add
    add(name="context", number=8, type_name=".Entry", label=kinds.LABEL_REPEATED)
    # As a later version of CSI might have them.
    for number, kind in enumerate([kinds.TYPE_INT64, kinds.TYPE_FIXED32, kinds.TYPE_DOUBLE]):
        add(name=f"later{number}", number=1000 + number, type=kind)
    return message_factory.GetMessages([file])


MESSAGES = describe_messages()


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def listens(address, family=socket.AF_UNIX):
    with socket.socket(family) as s:
        return s.connect_ex(address) == 0


class ApiHandler(BaseHTTPRequestHandler):
    """Each namespace exists, unless the server's uids have None for it."""

    def do_GET(self):
        name = self.path.removeprefix("/api/v1/namespaces/")
        uid = self.server.uids.get(name, "first")
        status, body = 200, {"metadata": {"name": name, "uid": uid}}
        if self.headers["Authorization"] != f"Bearer {self.server.token}":
            status, body = 401, {"reason": "Unauthorized", "message": "Unauthorized"}
        elif self.server.fault:
            status, body = self.server.fault
        elif uid is None:
            status, body = 404, {"reason": "NotFound", "details": {"name": name}}
        self.server.asked.append(name)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def make_certificate(folder):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out ca.crt -subj /CN=test"
    names = "-addext", "subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), *names], cwd=folder, check=True)


def start_api(folder):
    make_certificate(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.crt", folder / "key")
    api = HTTPServer(("127.0.0.1", 0), ApiHandler)
    api.socket = context.wrap_socket(api.socket, server_side=True)
    api.uids, api.asked, api.fault, api.token = {}, [], None, "one"
    (folder / "token").write_text(api.token)
    os.environ["KUBERNETES_SERVICE_HOST"] = "127.0.0.1"
    os.environ["KUBERNETES_SERVICE_PORT"] = str(api.server_port)
    threading.Thread(target=api.serve_forever, args=[0.02], daemon=True).start()
    return api


def shmctl(*arguments):
    return subprocess.check_output(["shmctl", *arguments], text=True)


class Node:
    def __init__(self, folder):
        self.api = start_api(folder)
        self.folder = folder
        self.socket = folder / "plugins_registry/shmd.csi.sock"
        self.socket.parent.mkdir()
        self.processes = []
        os.environ["SHMD_SOCKET"] = str(folder / "shmd/shmd.sock")
        (folder / "shmd.conf").touch()
        self.start_shmd()
        self.start_driver()

    def start(self, *command):
        self.processes.append(subprocess.Popen(command))
        return self.processes[-1]

    def start_shmd(self):
        address = os.environ["SHMD_SOCKET"]
        self.shmd = self.start("shmd", f"--socket={address}", f"--config={self.folder}/shmd.conf")
        eventually(lambda: listens(address))

    def stop_shmd(self):
        self.shmd.terminate()
        self.shmd.wait()

    def command(self, verb):
        return sys.executable, "-m", "shmd_csi", verb, f"--kubelet={self.folder}"

    def start_driver(self, settings=SETTINGS, period=3600):
        options = [
            "--node=n1",
            f"--tenants={json.dumps(settings)}",
            f"--folder={self.folder}/shmd-tenants",
            f"--account={self.folder}",
            f"--metrics={self.folder}/metrics.sock",
            f"--period={period}",
        ]
        self.driver = self.start(*self.command("driver"), *options)
        eventually(lambda: listens(str(self.socket)))

    def restart_driver(self, **options):
        self.driver.terminate()
        assert self.driver.wait() == 0
        self.start_driver(**options)

    def await_review(self, namespace):
        """Waits until one has run from its start to its end."""
        before = self.api.asked.count(namespace)
        eventually(lambda: self.api.asked.count(namespace) > before + 2)

    def start_pod(self, namespace):
        """Returns the option with which shmctl is that pod's."""
        self.publish(self.target(namespace), namespace)
        return f"--socket={self.target(namespace)}/shmd.sock"

    def call(self, method, request=b""):
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{self.socket}", options) as channel:
            return channel.unary_unary(method)(request, timeout=120)

    def target(self, pod):
        path = self.folder / f"pods/{pod}/volumes/kubernetes.io~csi/shmd/mount"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def publish(self, target, namespace, more=()):
        context = {KUBELETS + "ephemeral": "true", KUBELETS + "pod.namespace": namespace}
        request = MESSAGES["Publish"](
            volume_id="csi-1", target_path=str(target), later0=-1, later1=7, later2=0.5
        )
        for key, value in {**context, **dict(more)}.items():
            request.context.add(key=key, value=value)
        self.call("/csi.v1.Node/NodePublishVolume", request.SerializeToString())

    def unpublish(self, target):
        request = MESSAGES["Unpublish"](volume_id="csi-1", target_path=str(target))
        self.call("/csi.v1.Node/NodeUnpublishVolume", request.SerializeToString())

    def mounts(self):
        table = Path("/proc/self/mountinfo").read_text().splitlines()
        return sorted(Path(line.split()[4]) for line in table if f" {self.folder}/pods/" in line)

    def tenants(self):
        listed = json.loads(shmctl("--json", "tenants"))
        return {tenant["name"]: tenant for tenant in listed}

    def serves(self, target, namespace):
        own = Path(self.tenants()[namespace]["socket"])
        return (target / "shmd.sock").samefile(own) and listens(str(own))


@pytest.fixture
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("n"))
    yield node
    for process in reversed(node.processes):
        process.terminate()
        process.wait(60)
    node.api.shutdown()
    node.api.server_close()


def refusal(code, call, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments)
    assert caught.value.code().name == code, caught.value
    return caught.value.details()


def test_calls_can_be_repeated(node):
    target = node.target("a")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: node.publish(target, "team"), range(6)))
        assert node.mounts() == [target] and node.serves(target, "team")
        list(pool.map(lambda _: node.unpublish(target), range(6)))
    assert node.mounts() == [] and not target.exists()
    assert listens(node.tenants()["team"]["socket"])
    node.unpublish(node.folder / "pods/never/seen")


def test_settings_are_the_administrators(node):
    for namespace in "plain", "big", "brief", "x" * 63:
        node.publish(node.target(namespace), namespace)
    assert {n: (t["quotas"], t["keep_idle_usec"]) for n, t in node.tenants().items()} == {
        "plain": ({"host": 8 << 20}, None),
        "x" * 63: ({"host": 8 << 20}, None),
        "big": ({"host": 64 << 20}, None),
        "brief": ({"host": 8 << 20}, 3600_000_000),
    }


def test_new_settings_reach_its_own_tenants_and_no_others(node):
    subprocess.run(["shmctl", "create-tenant", "podman", "--quota=host=2M"], check=True)
    node.publish(node.target("a"), "team")
    node.publish(node.target("b"), "idle")
    node.unpublish(node.target("b"))
    node.driver.terminate()
    assert node.driver.wait() == 0
    node.stop_shmd()
    node.start_driver({"quotas": {"host": "4Mi"}})
    node.start_shmd()
    eventually(lambda: node.tenants()["team"]["quotas"] == {"host": 4 << 20})
    eventually(lambda: node.tenants()["idle"]["quotas"] == {"host": 4 << 20})
    assert node.tenants()["podman"]["quotas"] == {"host": 2 << 20}
    assert node.serves(node.target("a"), "team")


def test_a_namespace_that_is_made_again_gets_nothing_of_the_old_one(node):
    token = shmctl(node.start_pod("team"), "put", __file__).strip()
    node.restart_driver()
    node.start_pod("team")
    assert node.tenants()["team"]["used"] > 0
    old = node.target("team")

    node.api.uids["team"] = "second"
    node.publish(node.target("new"), "team")
    assert node.serves(node.target("new"), "team")
    assert node.tenants()["team"]["used"] == 0
    assert subprocess.call(["shmctl", f"--socket={node.target('new')}/shmd.sock", "get", token])
    assert not (old / "shmd.sock").exists()


def test_a_new_namespace_waits_for_the_old_ones_clients(node):
    client = subprocess.Popen(["shmctl", node.start_pod("team"), "put", "-"], stdin=subprocess.PIPE)
    node.processes.append(client)
    eventually(lambda: node.tenants()["team"]["n_clients"])
    node.api.uids["team"] = "second"
    reason = refusal("FAILED_PRECONDITION", node.publish, node.target("new"), "team")
    assert "tenant of an earlier team" in reason and node.mounts() == [node.target("team")]
    client.kill()
    eventually(lambda: not node.tenants()["team"]["n_clients"])
    node.publish(node.target("new"), "team")


def test_tenants_go_with_their_namespaces(node):
    shmctl("create-tenant", "podman")
    node.restart_driver(period=0.02)
    for namespace in "gone", "other", "stays":
        node.start_pod(namespace)
    node.api.uids.update(gone=None, other="second", podman=None)
    eventually(lambda: not {"gone", "other"} & node.tenants().keys())
    node.await_review("stays")
    assert node.tenants().keys() == {"podman", "stays"}
    assert "no namespace gone" in refusal("FAILED_PRECONDITION", node.start_pod, "gone")


def test_without_the_api_servers_word_nothing_is_given_or_removed(node):
    node.restart_driver(period=0.02)
    shmctl(node.start_pod("team"), "put", __file__)
    for node.api.fault in [
        (403, {"reason": "Forbidden", "message": "not you"}),
        (404, b"404 page not found"),
        (404, {"reason": "NotFound", "details": {}}),
        (200, []),
    ]:
        assert "API server" in refusal("UNAVAILABLE", node.publish, node.target("b"), "team")
        node.await_review("team")
    node.api.fault, node.api.token = None, "two"
    assert "Unauthorized" in refusal("UNAVAILABLE", node.start_pod, "team")
    (node.folder / "token").write_text("two")
    node.start_pod("team")
    make_certificate(node.folder)
    assert "CERTIFICATE_VERIFY_FAILED" in refusal("UNAVAILABLE", node.start_pod, "team")
    assert node.tenants()["team"]["used"] > 0 and node.mounts() == [node.target("team")]


def test_another_tenant_is_given_only_by_its_section(node):
    # It has the name of one that the driver did make.
    node.start_pod("team")
    node.unpublish(node.target("team"))
    shmctl("remove-tenant", "team")
    shmctl("create-tenant", "team", "--quota=host=2M")
    assert "did not make" in refusal("FAILED_PRECONDITION", node.start_pod, "team")
    assert node.tenants()["team"]["quotas"] == {"host": 2 << 20} and node.mounts() == []
    (node.folder / "shmd.conf").write_text("[Tenant team]\nQuota=host=3M\n")
    shmctl("reload")
    node.start_pod("team")
    assert node.serves(node.target("team"), "team")
    assert node.tenants()["team"]["quotas"] == {"host": 3 << 20}


def test_a_tenant_that_a_killed_driver_began_is_finished(node):
    shmctl("create-tenant", "team", "--quota=host=0", f"--keep-idle={UNFINISHED_SECONDS}s")
    node.start_pod("team")
    assert node.tenants()["team"]["quotas"] == {"host": 8 << 20}


def test_bad_requests_change_nothing(node):
    def refused(*arguments):
        return refusal("INVALID_ARGUMENT", node.publish, *arguments)

    target = node.target("a")
    for namespace in "", "--quota=host=1T", "../big", "a b", "big\n", "A", "x" * 64:
        assert "is not the name of a namespace" in refused(target, namespace)
    assert "remove 'quota'" in refused(target, "team", {"quota": "host=1T"})
    assert "remove 'a\\nb" in refused(target, "team", {"a\nb" + "\u2603" * 100_000: ""})
    assert "only inline" in refused(target, "team", {KUBELETS + "ephemeral": "false"})
    for path in "", "mount", node.folder / "pods", f"{node.folder}/pods/../x", f"{target}\0":
        assert "is not below" in refused(path, "team")
        assert "is not below" in refusal("INVALID_ARGUMENT", node.unpublish, path)
    for junk in b"", b"\x0a\x05ab", b"\x80", b"\x0b", b"\x0a\x01\xff", b"\x08" + b"\xff" * 11:
        refusal("INVALID_ARGUMENT", node.call, "/csi.v1.Node/NodePublishVolume", junk)
    refusal("UNIMPLEMENTED", node.call, "/csi.v1.Node/NodeStageVolume")
    assert node.mounts() == [] and node.tenants() == {} and not target.exists()
    assert node.socket.stat().st_mode & 0o077 == 0


def test_unpublishing_deletes_no_file(node):
    target = node.target("a")
    target.mkdir()
    (target / "file").touch()
    assert os.strerror(errno.ENOTEMPTY) in refusal("INTERNAL", node.unpublish, target)
    assert (target / "file").exists()


def test_without_shmd_pods_can_go_but_not_come(node):
    node.publish(node.target("a"), "team")
    node.stop_shmd()
    reason = refusal("UNAVAILABLE", node.publish, node.target("b"), "team")
    assert "shmd on node n1 is down or has refused: nobody listens" in reason
    node.unpublish(node.target("a"))
    assert node.mounts() == []


def test_a_removed_tenants_folder_is_replaced(node):
    target = node.target("a")
    node.publish(target, "team")
    subprocess.run(["shmctl", "remove-tenant", "team"], check=True)
    node.publish(target, "team")
    assert node.mounts() == [target] and node.serves(target, "team")


def test_probe_follows_the_registration(node):
    for status, expected in (b"\x08\x01", 0), (b"\x12\x02no", 1):
        node.call("/pluginregistration.Registration/NotifyRegistrationStatus", status)
        assert subprocess.call(node.command("probe")) == expected


def test_killed_at_any_time(node):
    """As the kubelet does, this repeats each call until it has succeeded."""
    chance = random.Random(int(os.environ.get("SHMD_TEST_SEED", 1)))
    mounted = set()

    def toggle(pod):
        target = node.target(pod)
        if target in mounted:
            node.unpublish(target)
            assert not target.exists()
        else:
            node.publish(target, f"team{pod}")
            assert node.serves(target, f"team{pod}")
        mounted.symmetric_difference_update([target])
        assert node.mounts() == sorted(mounted)

    pods = random.Random(chance.random())
    for n in range(12):
        # Half of the kills come at the moment that a mount appears or goes, before the reply.
        table = open("/proc/self/mountinfo")  # noqa: SIM115
        if n % 2:
            killer = threading.Timer(chance.uniform(0, 0.1), node.driver.kill)
        else:
            killer = threading.Thread(
                target=lambda t=table: (select.select([], [], [t], 120), node.driver.kill())
            )
        killer.start()
        with table, pytest.raises(grpc.RpcError):
            while True:
                pod = pods.randrange(4)
                toggle(pod)
        killer.join()
        assert node.driver.wait() == -signal.SIGKILL
        node.start_driver()
        toggle(pod)


def start_metrics(node):
    options = "--address=127.0.0.1", "--port=9464", f"--source={node.folder}/metrics.sock"
    node.start("env", "SHMD_SOCKET=/none", sys.executable, "-m", "shmd_csi", "metrics", *options)
    eventually(lambda: listens(("127.0.0.1", 9464), socket.AF_INET))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return lambda path: opener.open(f"http://127.0.0.1:9464{path}", timeout=120).read()


def test_metrics_tell_when_shmd_or_the_driver_is_down(node):
    node.start_pod("team")
    get = start_metrics(node)
    assert b'tenant="team"' in get("/metrics")
    assert (node.folder / "metrics.sock").stat().st_mode & 0o077 == 0
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get("/")
    for process, reason in (node.shmd, b"nobody listens"), (node.driver, b"driver does not"):
        process.terminate()
        process.wait()
        with pytest.raises(urllib.error.HTTPError, match="503") as caught:
            get("/metrics")
        assert reason in caught.value.read()


def test_a_slow_scraper_gets_no_thread_and_loses_its_turn(node):
    get = start_metrics(node)
    with socket.create_connection(("127.0.0.1", 9464)) as slow, ThreadPoolExecutor() as pool:
        scrape = pool.submit(get, "/metrics")
        while not scrape.done():
            assert len(os.listdir(f"/proc/{node.processes[-1].pid}/task")) == 1
            with contextlib.suppress(ConnectionError):
                slow.send(b"G")
            time.sleep(0.1)
        assert b"shmd_" in scrape.result()
