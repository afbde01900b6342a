"""QUIC packets made by hand (RFC 9000, RFC 9001 and RFC 9369). It needs no pytest."""

import hmac
import os
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

V1, V2 = 1, 0x6B3343CF
INITIAL, ZERO_RTT, HANDSHAKE, RETRY = range(4)
PING, PADDING = b"\1", b"\0"
SALTS = {V1: "38762cf7f55934b34d179ae6a4c80cadccbb7f0a",
         V2: "0dede3def700a6db819381be6e269dcbf9bd2ed9"}


def number(value: int) -> bytes:
    return struct.pack("!H", 0x4000 | value) if value < 0x4000 else struct.pack(
        "!I", 0x80000000 | value)


def sized(width: int, data: bytes) -> bytes:
    return len(data).to_bytes(width, "big") + data


def client_hello(name: str | None, alpn=("h3",), padding=0) -> bytes:
    """The name comes last, after `padding` bytes."""
    extensions = b"\0\x15" + sized(2, bytes(padding))
    extensions += b"\0\x10" + sized(2, sized(2, b"".join(sized(1, p.encode()) for p in alpn)))
    if name:
        extensions += b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name.encode())))
    return b"\1" + sized(3, b"\3\3" + os.urandom(32) + b"\0\0\2\x13\1\1\0" + sized(2, extensions))


def crypto(offset: int, data: bytes) -> bytes:
    return b"\6" + number(offset) + number(len(data)) + data


def long_header(kind: int, destination: bytes, source=b"", version=V1) -> bytes:
    bits = (kind + (version == V2)) % 4
    return struct.pack("!BI", 0xC3 | bits << 4, version) + sized(1, destination) + sized(1, source)


def opaque(kind: int, destination: bytes, source=b"", version=V1, size=40) -> bytes:
    """A packet with a sound long header, which nobody can decrypt."""
    fields = {INITIAL: b"\0" + number(size), RETRY: b""}.get(kind, number(size))
    return long_header(kind, destination, source, version) + fields + os.urandom(size)


def short(destination: bytes, size=40) -> bytes:
    return b"\x43" + destination + os.urandom(size)


def _expand(secret: bytes, label: str, size: int) -> bytes:
    info = struct.pack("!H", size) + sized(1, f"tls13 {label}".encode()) + b"\0\1"
    return hmac.digest(secret, info, "sha256")[:size]


def initial(destination: bytes, frames: bytes, count=0, version=V1, token=b"", size=1200) -> bytes:
    """A client's packet with the number `count`, padded to `size`."""
    secret = hmac.digest(bytes.fromhex(SALTS[version]), destination, "sha256")
    secret = _expand(secret, "client in", 32)
    prefix = "quicv2" if version == V2 else "quic"
    key, iv, header_key = (_expand(secret, f"{prefix} {label}", length)
                           for label, length in (("key", 16), ("iv", 12), ("hp", 16)))
    header = long_header(INITIAL, destination, b"", version) + number(len(token)) + token
    frames = frames.ljust(size - len(header) - 22, PADDING)
    header += number(len(frames) + 20)
    nonce = (int.from_bytes(iv, "big") ^ count).to_bytes(12, "big")
    payload = AESGCM(key).encrypt(nonce, frames, header + struct.pack("!I", count))
    mask = Cipher(algorithms.AES(header_key), modes.ECB()).encryptor().update(payload[:16])
    masked_count = struct.pack("!I", count ^ int.from_bytes(mask[1:5], "big"))
    return bytes([header[0] ^ mask[0] & 15]) + header[1:] + masked_count + payload


def flight(name: str | None, destination: bytes | None = None, parts=1, version=V1,
           alpn=("h3",)) -> list[bytes]:
    """The datagrams of one hello. Each has two CRYPTO frames, the later one first."""
    destination = destination or os.urandom(8)
    hello = client_hello(name, alpn, padding=1000 * (parts - 1))
    step = -(-len(hello) // (2 * parts))
    frames = [crypto(at, hello[at:at + step]) for at in range(0, 2 * parts * step, step)]
    return [initial(destination, frames[2 * i + 1] + PING + PADDING + frames[2 * i], i, version)
            for i in range(parts)]
