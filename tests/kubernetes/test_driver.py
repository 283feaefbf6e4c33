# SPDX-License-Identifier: MIT
"""The CSI driver with a real shmd and real mounts. driver.sh runs this in a mount namespace.

Requests are made by protobuf's own library, so that the driver's decoder is not its own judge.
"""

import errno
import json
import os
import random
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, message_factory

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


class Node:
    def __init__(self, folder):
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

    def start_driver(self, settings=SETTINGS):
        options = "--node=n1", f"--tenants={json.dumps(settings)}"
        self.driver = self.start(*self.command("driver"), *options)
        eventually(lambda: listens(str(self.socket)))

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
        listed = json.loads(subprocess.check_output(["shmctl", "--json", "tenants"]))
        return {tenant["name"]: tenant for tenant in listed}

    def serves(self, target, namespace):
        own = Path(self.tenants()[namespace]["socket"])
        return (target / "shmd.sock").samefile(own) and listens(str(own))


@pytest.fixture
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("n"))
    yield node
    for process in node.processes:
        process.terminate()
        process.wait()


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


def test_new_settings_reach_running_pods_and_nobody_elses_tenant(node):
    subprocess.run(["shmctl", "create-tenant", "podman", "--quota=host=2M"], check=True)
    node.publish(node.target("a"), "team")
    node.driver.terminate()
    assert node.driver.wait() == 0
    node.stop_shmd()
    node.start_driver({"quotas": {"host": "4Mi"}})
    node.start_shmd()
    eventually(lambda: node.tenants()["team"]["quotas"] == {"host": 4 << 20})
    assert node.tenants()["podman"]["quotas"] == {"host": 2 << 20}
    assert node.serves(node.target("a"), "team")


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


def test_metrics_tell_when_shmd_is_down(node):
    node.publish(node.target("a"), "team")
    node.start(sys.executable, "-m", "shmd_csi", "metrics", "--address=127.0.0.1", "--port=9464")
    eventually(lambda: listens(("127.0.0.1", 9464), socket.AF_INET))
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    assert b'tenant="team"' in get("http://127.0.0.1:9464/metrics").read()
    with pytest.raises(urllib.error.HTTPError, match="404"):
        get("http://127.0.0.1:9464/")
    node.stop_shmd()
    with pytest.raises(urllib.error.HTTPError, match="503"):
        get("http://127.0.0.1:9464/metrics")
