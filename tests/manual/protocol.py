# SPDX-License-Identifier: MIT
"""Holds shmd-protocol(7) against the daemon, with shmctl as the other party. Run by pages.sh."""

import errno
import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from pageclient import FLAG, LAYOUTS, PACKETS, PAGE, Client, greeting, packet, reference

TOP = Path(__file__).resolve().parents[2]


def shmctl(*arguments, data=None):
    return subprocess.run(
        ["shmctl", *arguments], input=data, check=True, stdout=subprocess.PIPE
    ).stdout


def retry(function):
    deadline = time.monotonic() + 60
    while True:
        try:
            return function()
        except (OSError, AssertionError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.002)


class ThePage(unittest.TestCase):
    source = "".join(path.read_text() for path in TOP.glob("proto/*.h"))

    def test_has_every_record(self):
        records = set(re.findall(r"^(?:DECLARE_|GROWN_)?RECORD\(msg_(\w+)", self.source, re.M))
        self.assertEqual(set(LAYOUTS), records)

    def test_has_every_field_in_its_place(self):
        kinds = {"const char *": "string", "bool": "bool"}
        pattern = r"^(?:GROWN_)?RECORD\(msg_(\w+),(.*?\)\);)"
        for record, rows in re.findall(pattern, self.source, re.M | re.S):
            fields = []
            for kind, names in re.findall(r"^ +\(([^,]+), ([^)]+)\)", rows, re.M):
                if "struct" in kind or "[" in kind:  # these come last, and the page spells them out
                    self.assertGreater(len(LAYOUTS[record]), len(fields), record)
                    fields += LAYOUTS[record][len(fields) :]
                    break
                kind = kinds.get(kind) or re.sub(r"^(.)i?nt(\d+)_t$", r"\1\2", kind)
                fields += [(kind, name) for name in names.split(", ")]
            self.assertEqual(LAYOUTS[record], fields, record)

    def test_has_every_packet(self):
        types = re.findall(r"= PACKET_TYPE\((\d+), (\d+)\)", self.source)
        listed = {kind for kind, _, _ in PACKETS.values()} | {0, 1}  # the greeting and the ping
        self.assertEqual(listed, {int(family) << 10 | int(number) for family, number in types})

    def test_has_every_flag(self):
        flags = re.findall(r"#define PROTO_(\w+) \(UINT64_C\(1\) << (\d+)\)", self.source)
        self.assertEqual(FLAG, {name: 1 << int(bit) for name, bit in flags})

    def test_has_every_feature(self):
        bits = re.findall(r"HAL_\w+ = 1 << (\d+),", (TOP / "hal/hal.h").read_text())
        table = re.search(r"^\.Fa features ,$.*?^\.El", PAGE, re.M | re.S)[0]
        self.assertEqual(re.findall(r"^\.It (\d+) ", table, re.M), bits)

    def test_spells_the_greeting_right(self):
        lines = re.search(r"^00000000 .*?^\.Ed", PAGE, re.M | re.S)[0].splitlines()[:-1]
        spelled = bytes.fromhex("".join(line.split("  ")[0] for line in lines))
        self.assertEqual(spelled, greeting(name="me"))


class ItsClient(unittest.TestCase):
    def start(self, *arguments):
        process = subprocess.Popen(["shmd", "--config=/dev/null", "--log-level=err", *arguments])
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return process

    def start_front_end(self):
        self.front_end = self.start(f"--socket={self.address}", f"--attach={self.keeper}")

    def connect(self):
        client = retry(lambda: Client(self.address))
        self.addCleanup(client.close)
        return client

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.keeper = f"{folder.name}/keeper"
        self.address = os.environ["SHMD_SOCKET"] = f"{folder.name}/socket"
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # this machine may have real cards
        self.start("--keeper", f"--socket={self.keeper}")
        retry(lambda: os.stat(self.keeper))
        self.start_front_end()
        self.c = self.connect()

    def assert_fails(self, code, function, *arguments, **options):
        with self.assertRaises(OSError) as caught:
            function(*arguments, **options)
        self.assertEqual(caught.exception.errno, code, caught.exception)

    def test_shares_buffers_with_the_library(self):
        c = self.c
        small, large = c.alloc(5, 9 << 20, flags=FLAG["ZERO"])
        self.assertEqual(bytes(c.view(small)), bytes(5))
        c.view(small)[:] = b"small"
        c.view(large)[-5:] = b"large"
        self.assertEqual(shmctl("get", c.export(small)), b"small")
        self.assertEqual(shmctl("get", c.export(large))[-5:], b"large")

        token = shmctl("put", "-", data=b"theirs").decode()
        theirs = c.import_(token, flags=FLAG["READ_ONLY"])
        c.call("revoke", {"value": token})
        self.assertEqual(bytes(c.view(theirs)), b"theirs")
        self.assertTrue(c.view(theirs).readonly)
        self.assert_fails(errno.ESTALE, c.import_, token)

        c.release(small, theirs)
        self.assertEqual([row.id for row in c.list("buffers")], [large.id])
        c.export(large, flags=FLAG["HOLD"])
        c.unmap(large.segment)
        c.release(large)
        self.assertEqual(c.call("drop", {"value": large.id})[0].value, 2)
        self.assertEqual(c.list("buffers"), [])

    def test_maps_the_pages_of_another_session(self):
        other = self.connect()
        (first,) = self.c.alloc(100, flags=FLAG["GUARD"])
        second = other.import_(self.c.export(first))
        other.view(second)[:2] = b"hi"
        self.assertEqual(bytes(self.c.view(first)[:2]), b"hi")
        other.mappings[second.segment, True][second.offset + 101] = 0
        (damage,) = self.c.call("check", {"value": first.id})
        self.assertEqual((damage.n_bytes, damage.first, damage.last), (1, 101, 101))

        other.lifeline.close()
        retry(lambda: self.assertEqual(self.c.list("buffers")[0].n_holders, 1))

    def test_lists(self):
        c = self.c
        heap = {"name": "h", "max_size": 1 << 20, "uid": 2**32 - 1, "gid": 7, "mode": 0o640}
        c.call("heap create", heap)
        buffers = c.alloc(*[64] * 1024, heap="h", label="many")
        rows = c.list("buffers", heap="h")
        self.assertEqual([row.id for row in rows], [buffer.id for buffer in buffers])
        self.assertEqual((rows[0].label, rows[0].holders[0].pid), ("many", os.getpid()))
        (info,) = c.call("heap info", {"value": "h"})
        self.assertEqual((info.used, info.uid, info.gid), (65536, os.getuid(), 7))
        self.assertEqual([row.mode for row in c.list("heaps")], [0o640])
        self.assertEqual([(row.name, row.n_bytes) for row in c.list("clients")], [("page", 65536)])
        self.assertEqual(sum(row.size for row in c.list("segments")), info.reserved)
        self.assertEqual(c.list("devices")[0].name, "host")
        self.assertEqual(c.call("status")[0].pid, self.front_end.pid)
        c.release(*buffers)
        c.call("heap remove", {"value": "h"})

    def test_builds_and_reads_a_set(self):
        contents = {"a": b"first", "b": b"second"}
        number = self.c.publish("s", contents)
        self.assertEqual(shmctl("cat", "s", "b"), b"second")
        self.assertEqual(self.c.read_set("s"), contents)
        (row,) = self.c.list("sets")
        self.assertEqual((row.version, row.n_entries, row.n_holders), (number, 2, 0))
        self.c.call("set unlink", {"name": "s"})
        self.assertEqual(self.c.list("buffers"), [])

    def test_cancels(self):
        c = self.c
        c.send("set open", {"name": "missing"}, tag=2, wait_usec=2**64 - 1)
        waiting = c.sequence
        c.stream.sendall(packet(1, 0, b""))
        self.assertEqual(c.receive()[:2], (1, 0))
        c.notify("cancel", {"tag": 2, "sequence": waiting})
        self.assert_fails(errno.ECANCELED, c.reply, "set open", tag=2)

        c.alloc(1)
        c.notify("cancel", {"tag": 1, "sequence": c.sequence, "keep_grant": True})
        c.call("sync")
        self.assertEqual(c.list("buffers"), [])

    def test_resumes_its_session(self):
        c, session = self.c, self.c.session
        kept, dropped = c.alloc(1, 1)
        request = {}, reference(kept)
        answer = c.call("export", *request)
        self.front_end.kill()
        self.front_end.wait()
        c.release(dropped)

        self.start_front_end()
        retry(c.connect)
        self.assertEqual(c.session, session)
        self.assertEqual(c.call("export", *request, is_repeat=True), answer)
        self.assertEqual([(row.id, row.n_tokens) for row in c.list("buffers")], [(kept.id, 1)])


if __name__ == "__main__":
    unittest.main(warnings="ignore")
