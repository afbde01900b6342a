"""Certificates, and TLS connections whose every step a test can steer."""

import contextlib
import datetime
import functools
import ipaddress
import itertools
import re
import socket
import ssl
import struct
import tempfile
import threading
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from .daemon import echo, forward
from .network import IPV4
from .streams import KIB

NAME = "server.test"
VERSIONS = ["TLSv1.2", "TLSv1.3"]
RECORD_SIZE = 16 * KIB
KEY_MAKERS = {
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "p384": lambda: ec.generate_private_key(ec.SECP384R1()),
    "rsa": lambda: rsa.generate_private_key(65537, 2048),
}

_serials = itertools.count(1)


@functools.cache
def _store():
    return tempfile.TemporaryDirectory(prefix="arknet-certificates-")


def _general_name(name):
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)


class Identity:
    """A key, and a certificate that is valid between two `days` from now.

    Without names it is a CA, and without an issuer it signs itself. The file `certificate` goes on
    with the chain, short of the root. `files` are the two keys of the configuration.
    """

    def __init__(self, names=(), issuer=None, kind="p256", days=(-1, 30), common_name=None):
        serial, now = next(_serials), datetime.datetime.now(datetime.timezone.utc)
        start, end = (now + datetime.timedelta(days=count) for count in days)
        self._key = KEY_MAKERS[kind]()
        self.issuer, self.common_name = issuer, common_name or f"Identity {serial}"
        self._serial = serial
        self._subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, self.common_name)])
        signer = issuer or self
        draft = x509.CertificateBuilder(
            signer._subject, self._subject, self._key.public_key(), serial
        ).not_valid_before(start).not_valid_after(end).add_extension(
            x509.BasicConstraints(ca=not names, path_length=None), critical=True)
        if names:
            draft = draft.add_extension(
                x509.SubjectAlternativeName(map(_general_name, names)), critical=False)
        signed = draft.sign(signer._key, hashes.SHA256())

        self.expiry = int(end.timestamp())
        self.der = signed.public_bytes(serialization.Encoding.DER)
        pem = signed.public_bytes(serialization.Encoding.PEM)
        self._chain = pem + issuer._chain if issuer else b""
        self.certificate, self.key = (f"{_store().name}/{serial}.{kind}" for kind in ("crt", "key"))
        self.files = {"certificate": self.certificate, "key": self.key}
        Path(self.certificate).write_bytes(self._chain or pem)
        Path(self.key).write_bytes(self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption()))

    def bundle(self, path):
        """Write the chain and the key to one file, and return its path."""
        path.write_bytes(Path(self.certificate).read_bytes() + Path(self.key).read_bytes())
        return str(path)

    def revocation_list(self, *revoked, days=(-1, 30), is_delta=False):
        """The PEM text of this CA's list, which is valid between two `days` from now."""
        now = datetime.datetime.now(datetime.timezone.utc)
        start, end = (now + datetime.timedelta(days=count) for count in days)
        entries = [x509.RevokedCertificateBuilder(each._serial, start).build() for each in revoked]
        draft = x509.CertificateRevocationListBuilder(self._subject, start, end, [], entries)
        if is_delta:
            draft = draft.add_extension(x509.DeltaCRLIndicator(1), critical=True)
        return draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


@functools.cache
def _roots():
    return {"trusted": Identity(), "stranger": Identity()}


def authority(role="trusted"):
    return _roots()[role]


@functools.cache
def identity(*names, issuer="trusted", **options):
    """By default for NAME and IPV4. It comes from the root in that role, through another CA."""
    return Identity(names or (NAME, IPV4), Identity(issuer=authority(issuer)), **options)


def trusting(**keys):
    """A value for `upstream_tls`."""
    return {"ca": authority().certificate, **keys}


def _context(protocol, own, version, alpn):
    context = ssl.SSLContext(protocol)
    context.load_verify_locations(authority().certificate)
    if own:
        context.load_cert_chain(own.certificate, own.key)
    if version:
        context.minimum_version = ssl.TLSVersion[version.replace(".", "_")]
        context.maximum_version = context.minimum_version
    if alpn:
        context.set_alpn_protocols(alpn)
    return context


def client_context(version=None, own=None, alpn=None):
    """Verifies the chain but not the name, so that a test can see what any name is given."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, own, version, alpn)
    context.check_hostname = False
    return context


def server_context(version=None, own=None):
    """Keeps the SNI of each connection in `names`."""
    context = _context(ssl.PROTOCOL_TLS_SERVER, own or identity(), version, None)
    context.names = []
    context.sni_callback = lambda _, name, __: context.names.append(name)
    return context


class TlsStream:
    """Stands in for a socket. One thread may send while another receives.

    `shutdown` sends close_notify alone, and only close_notify makes `recv` return nothing.
    """

    def __init__(self, sock, context, name=None, session=None):
        self.socket = sock
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=name,
                                    server_side=context.protocol == ssl.PROTOCOL_TLS_SERVER,
                                    session=session)
        self._plain = bytearray()
        self._ended = False
        self._lock = threading.Lock()

    def step(self):
        """Take the handshake as far as it goes without the peer, and return whether it is done."""
        with contextlib.suppress(ssl.SSLWantReadError):
            self.tls.do_handshake()
            return True
        return False

    def handshake(self, last_flight=True):
        """Without `last_flight`, that is kept back until something else is sent."""
        while not self.step():
            self.flush()
            self._incoming.write(self._receive_raw())
        self._decrypt()
        if last_flight:
            self.flush()
        return self

    def seal(self, data=b"", end=False):
        """Returns all that is due on the wire, with `data` and perhaps close_notify at its end."""
        with self._lock:
            if data:
                self.tls.write(data)
            if end:
                with contextlib.suppress(ssl.SSLWantReadError):
                    self.tls.unwrap()
            return self._outgoing.read()

    def flush(self):
        if due := self.seal():
            self.socket.sendall(due)

    def send(self, data):
        self.sendall(data[:RECORD_SIZE])
        return min(len(data), RECORD_SIZE)

    def sendall(self, data):
        self.socket.sendall(self.seal(data))

    def shutdown(self, how):
        assert how == socket.SHUT_WR
        self.socket.sendall(self.seal(end=True))

    def recv(self, size):
        while not self._plain and not self._ended:
            raw = self._receive_raw()
            with self._lock:
                self._incoming.write(raw)
                self._decrypt()
        data = bytes(self._plain[:size])
        del self._plain[:size]
        return data

    def fileno(self):
        return self.socket.fileno()

    def is_from(self, peer):
        return self.tls.getpeercert(binary_form=True) == peer.der

    def _receive_raw(self):
        if raw := self.socket.recv(256 * KIB):
            return raw
        raise ssl.SSLEOFError("the connection ended without close_notify")

    def _decrypt(self):
        """Leaves no whole record unread, which `unwrap` would take for an error."""
        with contextlib.suppress(ssl.SSLWantReadError):
            with contextlib.suppress(ssl.SSLZeroReturnError):
                while chunk := self.tls.read(RECORD_SIZE):
                    self._plain += chunk
            self._ended = True


def as_client(sock, context=None, name=NAME, session=None):
    return TlsStream(sock, context or client_context(), name, session).handshake()


def as_server(sock, context=None):
    return TlsStream(sock, context or server_context()).handshake()


def record_sealer(key_log):
    """Makes the records of a TLS 1.3 server that has sent none yet, from content and its type."""
    secret = bytes.fromhex(re.search(r"SERVER_TRAFFIC_SECRET_0 \w+ (\w+)", key_log.read_text())[1])
    key, iv = (HKDFExpand(hashes.SHA384(), size,
                          struct.pack("!HB", size, len(label)) + label + b"\0").derive(secret)
               for label, size in ((b"tls13 key", 32), (b"tls13 iv", 12)))
    numbers = itertools.count()

    def seal(content, kind):
        head = struct.pack("!BHH", 23, 0x303, len(content) + 17)
        nonce = (int.from_bytes(iv, "big") ^ next(numbers)).to_bytes(12, "big")
        return head + AESGCM(key).encrypt(nonce, content + bytes([kind]), head)

    return seal


def real_hello(context=None, name=NAME):
    """A ClientHello that a server can answer."""
    stream = TlsStream(None, context or client_context(), name)
    stream.step()
    return stream.seal()


def made_up_hello(name, padding=0, record_size=RECORD_SIZE):
    """A ClientHello that is good only for routing. The name, as bytes or None, comes last."""
    def sized(data, width=2):
        return len(data).to_bytes(width, "big") + data

    extensions = b"\0\x15" + sized(bytes(padding))
    if name is not None:
        extensions += b"\0\0" + sized(sized(b"\0" + sized(name)))
    message = b"\1" + sized(b"\3\3" + bytes(32) + sized(b"", 1) + sized(b"\x13\1")
                            + sized(b"\0", 1) + sized(extensions), 3)
    return b"".join(struct.pack("!BH", 22, 0x301) + sized(message[at:at + record_size])
                    for at in range(0, len(message), record_size))


class TlsEcho:
    """The echo endpoint "tls", which terminates. `keys` go to it."""

    def __init__(self, arknetd, net, tls=None, settings=None, **keys):
        self._net = net
        self.address = net.address()
        self.endpoint = echo(self.address, name="tls", tls=tls or identity().files, **keys)
        self.daemon = arknetd(self.endpoint, settings=settings)

    def connect(self, *arguments, **options):
        """Takes what `as_client` does after the socket."""
        return as_client(self._net.connect(self.address), *arguments, **options)


class TlsRelay:
    """The forwarding endpoint "tls", with TLS on the `legs` named: client, upstream or both."""

    def __init__(self, arknetd, net, legs, version=None, receive_buffer=None, settings=None,
                 **keys):
        self._net = net
        self._version = version
        self._receive_buffer = receive_buffer
        self.address = net.address()
        self.upstream = net.listen(receive_buffer=receive_buffer)
        self._keys = {"tls": identity().files} if legs != "upstream" else {}
        if legs != "client":
            self._keys["upstream_tls"] = trusting()
        self.daemon = arknetd(forward(self.address, self.upstream.getsockname(), name="tls",
                                      **{**self._keys, **keys}), settings=settings)

    def connect(self):
        """Open a session and return (client, server)."""
        client = self._net.connect(self.address, self._receive_buffer)
        if "tls" in self._keys:
            client = as_client(client, client_context(self._version))
        server = self._net.accept(self.upstream)
        if "upstream_tls" in self._keys:
            server = as_server(server, server_context(self._version))
        return client, server


def wait_for_failure(daemon, side, address, reason):
    """Wait for the line about a handshake with a "client" or an "upstream" of endpoint "tls"."""
    daemon.wait_for_log(
        rf'endpoint "tls": TLS with {side} {address[0]}:{address[1]} failed: {reason}$')


def states(daemon):
    return [session["state"] for session in daemon.control.sessions()]
