"""State of each format, replayed to a successor by a fake of the old daemon.

A folder samples/format-N NEVER CHANGES. It is what a release sent, and every later release must
take it; a new format gets a new sample. The .bin files are the bodies of LISTENERS and STATE, with
records of every kind. recording.json has that daemon's endpoints, the sockets that went with each
message, and what it said about its sessions; metrics.txt is from its metrics. A session has the
same role in every sample that has its id.
"""

import contextlib
import json
import re
import socket
import struct
from pathlib import Path

import pytest

from harness import quic
from harness.daemon import SANITIZER
from harness.handover import (COMMIT, FAILED, HELLO, LISTENERS, PREPARED, STATE, message,
                              receive_message, send_message)
from harness.network import IPV4, IPV6, UNIX, address_text, family_of
from harness.proxy import CLIENT, header, tlv, udp_header, with_tlvs
from harness.streams import KIB, exchange, expect, expect_end, transfer
from harness.traffic import assert_echoes, ping
from harness.upgrade import stable_fields
from harness.waiting import TIMEOUT_S, Stopwatch, wait_until

SAMPLES = sorted(Path(__file__).parents[1].glob("samples/format-*"))

# Session 12 came through a proxy at this port.
PROXY_PEER_PORT = 39953

RECORD_HEADER = struct.Struct("!BI")
DAEMON_RECORD = 6
IP_RECVORIGDSTADDR = 20


class Sample:
    def __init__(self, path):
        self.format = int(path.name.removeprefix("format-"))
        self.recording = json.loads((path / "recording.json").read_text())
        self.metrics = (path / "metrics.txt").read_text()
        self.bodies = {LISTENERS: (path / "listeners.bin").read_bytes(),
                       STATE: (path / "state.bin").read_bytes()}
        self.sessions = {session["id"]: session for session in self.recording["sessions"]}
        # The client of session 8 sent numbered lines, and the state has those not yet passed on.
        self.held = re.search(rb"[\d\n]{1000,}", self.bodies[STATE])


class FakePredecessor:
    """Starts a successor, and makes sockets like the recorded ones, in a private network.

    `far` has the other end of each socket that goes with the state.
    """

    def __init__(self, arknetd, net, sample):
        self.sample, recording = sample, sample.recording
        self._net = net
        self._cleanup = contextlib.ExitStack()
        self.channel, inner = self._pair()
        self.daemon = arknetd.spawn(*recording["endpoints"], net=net, stdin=inner,
                                    settings=recording.get("settings"),
                                    prefix=("sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh"),
                                    environment={"ARKNETD_HANDOVER": 3})
        inner.close()
        self.far = []
        self._sockets = {LISTENERS: list(map(self._listener, recording["listeners"])),
                         STATE: list(map(self._connected, recording["state"]))}
        kind, hello = receive_message(self.channel)
        assert kind == HELLO and hello[0] <= sample.format <= hello[1], "the format is not read"

    def close(self):
        self._cleanup.close()

    def replay(self, bodies):
        """Returns None after the commit, or the reason for a refusal."""
        for kind, wanted in (LISTENERS, PREPARED), (STATE, COMMIT):
            send_message(self.channel, kind, bodies[kind], self._sockets[kind])
            answer, text = receive_message(self.channel)
            if answer != wanted:
                assert answer == FAILED
                self.daemon.expect_exit(1)
                return text.decode()
        for sock in sum(self._sockets.values(), []):
            sock.close()
        self.channel.sendall(struct.pack("!I", 0))
        self.daemon.wait_until_ready()
        return None

    def ends(self, number):
        """The test's end of a TCP session's client side, and of the socket that follows it."""
        place = self._place(self.sample.sessions[number]["client"], "tcp")
        return self.far[place:place + 2]

    def udp_upstream(self, address):
        """The test's end of the one UDP socket that is connected to this address."""
        return self.far[self._place(address, "udp")]

    def clients_of(self, address):
        """The test's ends of the connections to this address, whichever clients they named."""
        return [far for far, each in zip(self.far, self.sample.recording["state"])
                if each.get("local") == list(address)]

    def flow(self, number, port):
        """A socket at the address of a UDP session's client."""
        host, _, own = self.sample.sessions[number]["client"].partition(":")
        sock = self._net.udp((host, int(own)))
        sock.connect((host, port))
        return sock

    def _place(self, peer, kind):
        return [(each["kind"], each.get("peer") and address_text(each["peer"]))
                for each in self.sample.recording["state"]].index((kind, peer))

    def _pair(self):
        pair = list(map(self._cleanup.enter_context, socket.socketpair()))
        pair[0].settimeout(TIMEOUT_S)
        return pair

    def _listener(self, recorded):
        if recorded["kind"] == "unix":
            # No file has the recorded inode, so to the successor the control socket has moved.
            return self._cleanup.enter_context(self._net.listen(self._net.address(UNIX)))
        address, tcp = tuple(recorded["local"]), recorded["kind"] == "tcp"
        sock = self._net.socket(family_of(address),
                                socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sock.bind(address)
        if tcp:
            sock.listen()
        return self._cleanup.enter_context(sock)

    def _connected(self, recorded):
        if recorded["kind"] == "unix":
            far, near = self._pair()
        elif recorded["kind"] == "udp":
            near, far = (self._net.udp(tuple(recorded[end])) for end in ("local", "peer"))
            near.setsockopt(socket.IPPROTO_IP, IP_RECVORIGDSTADDR, "reports_port" in recorded)
            near.connect(far.getsockname())
            far.connect(near.getsockname())
        else:
            with self._net.listen(("127.0.0.1", 0)) as listener:
                far = self._net.connect(listener.getsockname())
                near = self._net.accept(listener)
        self.far.append(self._cleanup.enter_context(far))
        return self._cleanup.enter_context(near)


@pytest.fixture(scope="module", params=SAMPLES, ids=lambda path: path.name)
def sample(request):
    return Sample(request.param)


@pytest.fixture
def fake_predecessor(pool_arknetd, private_net, sample):
    return lambda: contextlib.closing(FakePredecessor(pool_arknetd, private_net, sample))


def records(body):
    """The start and the end of each record."""
    start = 0
    while start < len(body):
        end = start + RECORD_HEADER.size + RECORD_HEADER.unpack_from(body, start)[1]
        yield start, end
        start = end


def resized(body, start, end, change):
    """The body with one record's fields changed, and its length to match."""
    fields = change(body[start + RECORD_HEADER.size:end])
    return body[:start] + RECORD_HEADER.pack(body[start], len(fields)) + fields + body[end:]


def assert_reported(old, watch):
    control, sample = old.daemon.control, old.sample
    held, stuck = sample.held[0], sample.sessions[8]
    expect(old.ends(8)[1], held)
    control.settle()
    # The held bytes count once they are written.
    sessions = {**sample.sessions,
                8: {**stuck, "idle_ms": 0, "bytes_in": stuck["bytes_in"] + len(held)}}
    metrics = re.sub(r'(?<=bytes_total{endpoint="db",protocol="tcp",direction="in"} )\d+',
                     lambda count: str(int(count[0]) + len(held)), sample.metrics)
    for was, now in zip(sessions.values(), control.sessions(), strict=True):
        assert stable_fields(was).items() <= now.items()
        for key in "age_ms", "idle_ms":
            assert 0 <= now[key] - was[key] <= watch.elapsed() * 1000 + 1000
    assert not set(metrics.splitlines()) - set(control.metrics().text.splitlines())
    status = control.status()
    assert status["upgrades"] == {"succeeded": 2, "failed": 2}
    assert status["predecessors"] == sample.recording["predecessors"]
    assert control.endpoints()["gone"]["removed"]


def assert_served(old, net):
    for number in 2, 10:
        ping(old.ends(number)[0])
    for number in 6, 8:
        exchange(*old.ends(number))
    client, server = old.ends(7)
    transfer(server, client, b"after the client's end")
    server.close()
    expect_end(client)
    old.daemon.wait_for_log(r"session id=7 .* reason=finished")

    ping(old.flow(11, 7002))
    exchange(old.flow(9, 7001), old.udp_upstream("127.0.0.1:8001"))
    proxied = old.udp_upstream("[::1]:8002")
    peer = net.udp((IPV6, PROXY_PEER_PORT))
    peer.sendto(udp_header() + b"ping", (IPV6, 7003))
    assert proxied.recv(KIB) == udp_header() + b"ping"
    transfer(proxied, peer, b"pong")

    assert_echoes(net, ("127.0.0.1", 7002))
    assert old.daemon.control.sessions()[-1]["id"] > max(old.sample.sessions)
    old.far[-1].sendall(struct.pack("!I", 5))
    wait_until(lambda: old.daemon.control.metrics()("predecessor_sessions") == 5, "the new count")


def assert_served_since_format_2(old, net):
    """Sessions 13 to 18, half a QUIC hello, an answer for an SRV name, and a block."""
    # This comes first, because a part of a hello is held only for seconds.
    site = old.udp_upstream("127.0.0.1:8005")
    transfer(old.flow(17, 7008), site, quic.short(b"serverid"))
    site.close()
    site = net.udp((IPV4, 8005))
    transfer(net.udp_client((IPV4, 7008)), site, quic.short(b"serverid"))
    hello = old.sample.recording["hello"]
    net.udp(tuple(hello["client"])).sendto(bytes.fromhex(hello["missing"]), (IPV4, 7008))
    assert site.recv(2 * KIB) in old.sample.bodies[STATE]
    assert site.recv(2 * KIB).hex() == hello["missing"]

    servers = {port: net.listen((IPV4, port)) for port in (8003, 8004, 8007)}
    for end in old.ends(13):
        end.close()
    exchange(old.ends(14)[0], net.accept(servers[8003]))

    # The client of session 16 has sent its PROXY header, and nothing that chooses a route.
    for client in old.clients_of((IPV4, 7007)):
        client.sendall(b"tag")
    named = header("v2", (CLIENT[0], 40016))
    expect(net.accept(servers[8004]), with_tlvs(named, tlv(0xE0, b"recorded")) + b"tag")

    client = old.flow(18, 7009)
    transfer(old.udp_upstream("127.0.0.1:8006"), client, b"reply")
    exchange(net.connect((IPV4, 7010)), net.accept(servers[8007]))
    assert net.is_refused((IPV4, 7002), "127.0.0.66")


def test_sample_brings_every_session_and_counter(arknetd, private_net, sample):
    watch = Stopwatch()
    with contextlib.closing(FakePredecessor(arknetd, private_net, sample)) as old:
        assert old.replay(sample.bodies) is None
        assert_reported(old, watch)
        if sample.format >= 2:
            assert_served_since_format_2(old, private_net)
        assert_served(old, private_net)


def test_unknown_records_and_added_fields_are_skipped(fake_predecessor, sample):
    watch, bodies = Stopwatch(), {}
    for kind, body in sample.bodies.items():
        for start, end in reversed(list(records(body))):
            body = resized(body, start, end, lambda fields: fields + b"\xffadded")
        bodies[kind] = RECORD_HEADER.pack(99, 3) + b"new" + body
    with fake_predecessor() as old:
        assert old.replay(bodies) is None
        assert_reported(old, watch)


def test_other_format_is_refused(fake_predecessor, sample):
    body = sample.bodies[LISTENERS]
    other = resized(body, *next(records(body)), lambda fields: b"\x7f" + fields[1:])
    with fake_predecessor() as old:
        assert "does not know the state's format" in old.replay({LISTENERS: other})


def test_old_process_id_of_zero_is_refused(fake_predecessor, sample):
    body = sample.bodies[STATE]
    start, end = next(span for span in records(body) if body[span[0]] == DAEMON_RECORD)
    # The id is the first number, which ends at the first byte whose top bit is clear.
    zero = resized(body, start, end,
                   lambda fields: re.sub(rb"^[\x80-\xff]*[\0-\x7f]", b"\0", fields))
    with fake_predecessor() as old:
        assert "malformed" in (old.replay({**sample.bodies, STATE: zero}) or "")


@pytest.mark.parametrize("kind", [LISTENERS, STATE])
def test_record_that_is_cut_short_is_refused(fake_predecessor, sample, rng, kind):
    body = sample.bodies[kind]
    for start, end in records(body):
        cut = rng.randrange(end - start - RECORD_HEADER.size)
        with fake_predecessor() as old:
            short = resized(body, start, end, lambda fields: fields[:cut])
            reason = old.replay({**sample.bodies, kind: short})
            assert re.search("malformed|format", reason or ""), start
    with fake_predecessor() as old:
        assert "malformed" in old.replay({**sample.bodies, kind: body[:-1]})


@pytest.mark.parametrize("sent", [b"", b"not the start of any message",
                                  message(STATE, b""), message(LISTENERS, bytes(99))[:-1]],
                         ids=["nothing", "nonsense", "out of turn", "half a message"])
def test_successor_ends_when_the_old_process_makes_no_sense(fake_predecessor, sent):
    with fake_predecessor() as old:
        old.channel.sendall(sent)
        old.channel.shutdown(socket.SHUT_WR)
        assert receive_message(old.channel)[0] == FAILED
        old.daemon.expect_exit(1)


@pytest.mark.parametrize("kind, rounds", [(LISTENERS, 40), (STATE, 80)])
def test_damaged_state_is_refused_or_taken_but_never_fatal(fake_predecessor, sample, rng, kind,
                                                           rounds):
    places = [place for place in range(len(sample.bodies[kind]))
              if place not in range(*sample.held.span())]
    verdicts = set()
    for number in range(rounds // 2 if SANITIZER else rounds):
        body = bytearray(sample.bodies[kind])
        # The first round, with no damage, shows that a refusal is not the fault of the fake.
        for place in rng.sample(places, min(number, rng.randint(1, 2))):
            body[place] = rng.choice([0, 1, 2, 0x7f, 0xff, body[place] ^ 1, rng.randrange(256)])
        with fake_predecessor() as old:
            taken = old.replay({**sample.bodies, kind: bytes(body)}) is None
            verdicts.add(taken)
            if taken:
                for far in old.far:
                    with contextlib.suppress(ConnectionError):
                        far.send(b"ping")
                old.daemon.control.sessions()
                old.daemon.control.ask("metrics")
                old.daemon.control.status()
                old.daemon.stop()
    assert verdicts == {True, False}
