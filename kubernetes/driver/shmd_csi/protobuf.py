# SPDX-License-Identifier: MIT
"""As much of protobuf's wire format as the driver's messages need."""

from __future__ import annotations

VARINT, FIXED_64, BYTES, FIXED_32 = 0, 1, 2, 5


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def field(number: int, value: int | str | bytes) -> bytes:
    """Encodes one field. A message is its fields joined, and may be the value of another."""
    if isinstance(value, int):
        return _varint(number << 3 | VARINT) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | BYTES) + _varint(len(data)) + data


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for i, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            return value, at + i + 1
    raise ValueError("the message has a number without an end")


class Message:
    """A decoded message. As in protobuf, the last of a field counts, and a missing one is empty."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._bytes: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            number, kind = tag >> 3, tag & 7
            if kind == VARINT:
                self._numbers[number], at = _read_varint(data, at)
            elif kind == BYTES:
                size, at = _read_varint(data, at)
                self._bytes.setdefault(number, []).append(data[at : at + size])
                at += size
            elif kind in (FIXED_64, FIXED_32):
                at += 8 if kind == FIXED_64 else 4
            else:
                raise ValueError(f"field {number} has the unknown wire type {kind}")
        if at > len(data):
            raise ValueError("the message is cut short")

    def flag(self, number: int) -> bool:
        return self._numbers.get(number, 0) != 0

    def text(self, number: int) -> str:
        return self._bytes.get(number, [b""])[-1].decode()

    def message(self, number: int) -> Message:
        return Message(b"".join(self._bytes.get(number, [])))

    def mapping(self, number: int) -> dict[str, str]:
        entries = map(Message, self._bytes.get(number, []))
        return {entry.text(1): entry.text(2) for entry in entries}
