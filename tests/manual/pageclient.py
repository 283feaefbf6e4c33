# SPDX-License-Identifier: MIT
"""A client for host memory that knows the protocol from shmd-protocol(7) alone.

Packet types, flags and layouts are read from the page, so it cannot know more than a reader does.
Unlike a real client it refuses fields that it does not know, because the page must have them all.
"""

import collections
import mmap
import os
import re
import socket
import struct
from pathlib import Path
from types import SimpleNamespace

PAGE = (Path(__file__).resolve().parents[2] / "man/shmd-protocol.7").read_text()
NUMBERS = {"bool": "<?", "u16": "<H", "u32": "<I", "u64": "<Q", "i32": "<i", "i64": "<q"}


def read_layouts():
    text = PAGE.partition("\n.Sh RECORD LAYOUTS\n")[2]
    return {
        record: [
            (kind, name)
            for kind, names in re.findall(r"^  (\w+) +(\w+(?:, \w+)*)", fields, re.M)
            for name in names.split(", ")
        ]
        for record, fields in re.findall(r"^(\w+)\n((?:  .*\n)+)", text, re.M)
    }


LAYOUTS = read_layouts()
MAGIC = int(re.search(r" magic +(0x\w+)", PAGE)[1], 16)
FLAG = {name: 1 << int(bit) for bit, name in re.findall(r"^\.It (\d+) Ta ([A-Z_]+) Ta", PAGE, re.M)}
PACKETS = {
    name: (int(family) << 10 | int(number), sent, answer)
    for family, number, name, sent, answer in re.findall(
        r"^\.It (\d+)/(\d+) Ta (.*) Ta (.*) Ta (.*)", PAGE, re.M
    )
}


def pack_fields(record, values):
    assert set(values) <= {name for _, name in LAYOUTS[record]}, (record, values)
    data = b""
    for kind, name in LAYOUTS[record]:
        if kind == "string":
            text = values.get(name, "").encode()
            data += struct.pack("<H", len(text)) + text + b"\0"
        else:
            data += struct.pack(NUMBERS[kind], values.get(name, 0))
    return data


def pack(record, **values):
    data = pack_fields(record, values)
    return struct.pack("<I", len(data)) + data


def pack_row(shape, items):
    """Packs a dictionary for each record of a shape such as "alloc, number*"."""
    records = shape.rstrip("*").split(", ")
    return b"".join(pack(records[min(i, len(records) - 1)], **x) for i, x in enumerate(items))


def packet(kind, tag, payload):
    return struct.pack("<II", kind << 16 | tag, len(payload)) + payload


class Reader:
    def __init__(self, data):
        self.data = data

    def take(self, size):
        assert size <= len(self.data), "the page has more than the daemon sent"
        taken, self.data = self.data[:size], self.data[size:]
        return taken

    def field(self, kind):
        if kind == "string":
            return self.take(self.field("u16") + 1)[:-1].decode()
        if kind == "bytes":
            return self.take(self.field("u32"))
        return struct.unpack(NUMBERS[kind], self.take(struct.calcsize(NUMBERS[kind])))[0]

    def fields(self, record):
        return SimpleNamespace(**{name: self.field(kind) for kind, name in LAYOUTS[record]})

    def record(self, record):
        inner = Reader(self.field("bytes"))
        value = inner.fields(record)
        while record == "result" and value.code < 0 and inner.data:
            name = value.text.encode()[inner.field("u16") : inner.field("u16")]
            assert re.fullmatch(rb"SHMC_\w+|\w+_usec", name), f"{name!r} is not in shmclient.h"
        assert not inner.data, f"the page lacks the last {len(inner.data)} bytes of {record}"
        if hasattr(value, "n_listed"):
            value.holders = [self.record("holder") for _ in range(value.n_listed)]
        return value

    def row(self, shape):
        values = []
        for record in shape.split(", "):
            while record.endswith("*") and self.data:
                values.append(self.record(record[:-1]))
            if record[-1] not in "*-":
                values.append(self.record(record))
        assert not self.data, f"the reply has more than {shape}"
        return values


def is_writable(buffer):
    return not buffer.flags & FLAG["READ_ONLY"]


def reference(buffer):
    return {"buffer": buffer.id, "writable": is_writable(buffer)}


def greeting(**hello):
    versions = pack_fields("versions", {"magic": MAGIC, "oldest": 1, "newest": 1})
    return packet(0, 0, versions + pack("hello", **hello))


class Client:
    def __init__(self, address, name="page"):
        self.address, self.name = address, name
        self.session = self.secret = self.sequence = 0
        self.descriptors = collections.deque()
        self.n_grants = collections.Counter()
        self.mappings = {}
        self.connect()

    def connect(self):
        self.stream = socket.socket(socket.AF_UNIX)
        self.stream.settimeout(60)
        self.stream.connect(self.address)
        self.stream.sendall(greeting(session=self.session, secret=self.secret, name=self.name))
        _, _, reader = self.receive()
        assert reader.fields("versions").magic == MAGIC
        (welcome,) = self.answer(reader, "welcome")
        if welcome.session != self.session:
            self.session, self.secret, self.n_notices = welcome.session, welcome.secret, 0
            self.lifeline = socket.socket(fileno=self.descriptors.popleft())
            self.lifeline.settimeout(60)
        assert not self.descriptors

    def close(self):
        self.stream.close()
        self.lifeline.close()

    def read(self, size):
        data = b""
        while len(data) < size:
            more, fds, _, _ = socket.recv_fds(self.stream, size - len(data), 1)
            if not more:
                raise ConnectionResetError
            data += more
            self.descriptors += fds
        return data

    def receive(self):
        word, length = struct.unpack("<II", self.read(8))
        return word >> 16, word & 0xFFFF, Reader(self.read(length))

    def answer(self, reader, shape):
        result = reader.record("result")
        if result.code < 0:
            assert not reader.data
            raise OSError(-result.code, result.text)
        return reader.row(shape)

    def send(self, name, *items, tag=1, wait_usec=0, is_repeat=False):
        kind, shape, _ = PACKETS[name]
        self.sequence += not is_repeat
        start = pack(
            "request", sequence=self.sequence, n_notices=self.n_notices, wait_usec=wait_usec
        )
        self.stream.sendall(packet(kind, tag, start + pack_row(shape, items)))

    def reply(self, name, tag=1):
        """The reply's records, without its grant, which is mapped."""
        kind, _, shape = PACKETS[name]
        *header, reader = self.receive()
        assert header == [kind, tag]
        records = self.answer(reader, shape)
        if shape.startswith("grant"):
            self.map(records.pop(0))
        return records

    def call(self, name, *items, **options):
        self.send(name, *items, **options)
        return self.reply(name)

    def notify(self, name, *items):
        kind, shape, _ = PACKETS[name]
        self.n_notices += 1
        payload = pack("number", value=self.n_notices) + pack_row(shape, items)
        self.lifeline.send(packet(kind, 0, payload))

    def map(self, grant):
        if grant.segment:
            assert grant.has_fd and not grant.handle
            fd = self.descriptors.popleft()
            protection = mmap.PROT_READ | (mmap.PROT_WRITE if grant.writable else 0)
            mapping = mmap.mmap(fd, grant.size, mmap.MAP_SHARED, protection)
            os.close(fd)
            self.mappings[grant.segment, grant.writable] = mapping
            self.n_grants[grant.segment] += 1

    def view(self, buffer):
        key = buffer.segment, is_writable(buffer)
        if key not in self.mappings:
            self.call("map", reference(buffer))
        return memoryview(self.mappings[key])[buffer.offset : buffer.offset + buffer.size]

    def unmap(self, segment):
        for writable in False, True:
            if (segment, writable) in self.mappings:
                self.mappings.pop((segment, writable)).close()
        self.notify("release", {"segment": segment, "n_grants": self.n_grants.pop(segment, 0)})

    def alloc(self, *sizes, **options):
        buffers = self.call("alloc", options, *({"value": size} for size in sizes))
        for buffer in buffers:
            if options.get("flags", 0) & FLAG["ZERO"] and buffer.flags & FLAG["PACKED"]:
                self.view(buffer)[:] = bytes(buffer.size)
        return buffers

    def export(self, buffer, **options):
        return self.call("export", options, reference(buffer))[0].value

    def import_(self, token, **options):
        return self.call("import", options, {"value": token})[0]

    def release(self, *buffers):
        self.notify("release", *map(reference, buffers))

    def list(self, what, **options):
        rows, cursor = [], 0
        while True:
            following, *page = self.call(f"list {what}", {"cursor": cursor, **options})
            rows += page
            cursor = following.value
            if not cursor:
                return rows

    def publish(self, name, contents):
        """Gives each value a member of its own, and returns the version's number."""
        (draft,) = self.call("set open", {"name": name, "flags": FLAG["REPLACE"]})

        def store(data, flags=0):
            request = {"version": draft.id, "size": len(data), "flags": flags}
            (buffer,) = self.call("set alloc", request)
            self.view(buffer)[:] = data
            self.unmap(buffer.segment)
            return buffer.id

        members = {key: store(data) for key, data in contents.items()}
        ids = sorted(members.values())
        entries = b"".join(
            pack("entry", key=key, buffer=ids.index(members[key]), size=len(data))
            for key, data in contents.items()
        )
        commit = {"version": draft.id, "table": store(entries, FLAG["TABLE"])}
        commit["n_entries"] = len(contents)
        (number,) = self.call("set commit", commit, *({"value": member} for member in ids))
        self.notify("set close", {"buffer": draft.id})
        return number.value

    def read_set(self, name):
        version, table, *members = self.call("set open", {"name": name})
        contents = {
            entry.key: bytes(self.view(members[entry.buffer])[entry.offset :][: entry.size])
            for entry in Reader(bytes(self.view(table))).row("entry*")
        }
        for buffer in table, *members:
            self.unmap(buffer.segment)
        self.notify("set close", {"buffer": version.id})
        return contents
