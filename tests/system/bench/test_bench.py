"""arknet-bench, against arknetd and against servers that misbehave."""

import contextlib
import itertools
import json
import os
import pty
import re
import signal
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness.daemon import SANITIZER_OPTIONS, SANITIZER_REPORT, echo, forward
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.process import Process
from harness.waiting import TIMEOUT_S, Stopwatch, wait_until

PROGRAM = Path(os.environ["ARKNETD"]).with_name("arknet-bench")
SIZE = 64
CLOSED = "the server closed the connection"
DIFFERENT = "the bytes that came back are not those that were sent"
SURPLUS = "more came back than was sent"
SILENT = "no reply came within --timeout"


class Bench(Process):
    def __init__(self, arguments, *addresses, stderr=subprocess.PIPE):
        super().__init__([PROGRAM, *arguments.split(), *map(address_text, addresses)],
                         stdout=subprocess.PIPE, stderr=stderr, text=True,
                         env={**os.environ, **SANITIZER_OPTIONS})

    def finish(self, status=0):
        assert self.exit_status() == status, self.communicate()
        output, said = self.communicate()
        assert not SANITIZER_REPORT.search(said or ""), said
        return output, said

    def targets(self, status=0):
        return json.loads(self.finish(status)[0])["targets"]


def measure(arguments, address, status=0):
    return Bench(f"--json {arguments}", address).targets(status)[0]


def counts(target):
    return target["completed"], target["lost"], target["errors"]


class Server:
    """Answers its nth message, counted from 0 over all clients, with `reply(n, message)`.

    That is a list of pieces to send, or for a stream None to close it.
    """

    def __init__(self, sock, reply):
        self.address = sock.getsockname()
        self.seen = []  # the sender of each message
        self._socket, self._reply = sock, reply
        self._lock = threading.Lock()
        self._threads = []
        sock.settimeout(None)
        self._start(self._accept if sock.type == socket.SOCK_STREAM else self._serve_datagrams)

    def close(self):
        with contextlib.suppress(OSError):  # a UDP socket complains, but wakes its reader
            self._socket.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(TIMEOUT_S)

    def _start(self, function, *arguments):
        self._threads.append(threading.Thread(target=function, args=arguments, daemon=True))
        self._threads[-1].start()

    def _answer(self, sender, message):
        with self._lock:
            self.seen.append(sender)
            return self._reply(len(self.seen) - 1, message)

    def _accept(self):
        with contextlib.suppress(OSError):
            for number in itertools.count():
                self._start(self._serve_stream, self._socket.accept()[0], number)

    def _serve_stream(self, stream, number):
        with stream, contextlib.suppress(ConnectionError):
            while message := stream.recv(SIZE, socket.MSG_WAITALL):
                if (pieces := self._answer(number, message)) is None:
                    return
                stream.sendall(b"".join(pieces))

    def _serve_datagrams(self):
        with contextlib.suppress(BrokenPipeError):
            while (arrival := self._socket.recvfrom(SIZE))[0]:
                for piece in self._answer(arrival[1], arrival[0]):
                    self._socket.sendto(piece, arrival[1])


class TlsServer(Server):
    """Notes what each client agreed to, and the bytes of those that ended with close_notify."""

    def __init__(self, sock, reply, context):
        self.agreed, self.ended, self.names = [], [], []
        self._context = context
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        context.sni_callback = lambda _, name, __: self.names.append(name)
        super().__init__(sock, reply)

    def _serve_stream(self, stream, number):
        with contextlib.suppress(OSError), self._context.wrap_socket(
                stream, server_side=True, suppress_ragged_eofs=False) as tls:
            self.agreed.append((tls.version(), tls.cipher()[0], tls.session_reused))
            total = 0
            while message := tls.recv(1 << 16):
                if (pieces := self._answer(number, message)) is None:
                    return
                tls.sendall(b"".join(pieces))
                total += len(message)
            self.ended.append(total)


def unchanged(_, message):
    return [message]


def corrupting(numbers, corrupt):
    return lambda number, message: corrupt(message) if number in numbers else [message]


def altered(message):
    return [message[:-1] + bytes([message[-1] ^ 1])]


@pytest.fixture
def serve(net):
    with contextlib.ExitStack() as stack:
        def start(mode, reply=unchanged, sock=None):
            sock = sock or (net.udp(net.address()) if mode == "udp" else net.listen())
            return stack.enter_context(contextlib.closing(Server(sock, reply)))
        yield start


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """With its key. It is signed by nobody, and for another name."""
    path = tmp_path_factory.mktemp("bench") / "server.pem"
    path.write_bytes(subprocess.check_output(
        "openssl req -x509 -newkey ed25519 -noenc -keyout - -subj /CN=other.test".split()))
    return path


@pytest.fixture
def serve_tls(net, certificate):
    with contextlib.ExitStack() as stack:
        def start(reply=unchanged, host=IPV4, newest=ssl.TLSVersion.TLSv1_3):
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            context.maximum_version = newest
            server = TlsServer(net.listen(net.address(host)), reply, context)
            return stack.enter_context(contextlib.closing(server))
        yield start


@pytest.mark.parametrize("host, arguments", [
    (IPV4, "tcp"), (IPV6, "tcp -c 3 -d 7 -s 1"), (UNIX, "tcp -c 3 -s 70K"), (IPV4, "tcp -r 5000"),
    (IPV4, "udp -c 20"), (IPV6, "udp -c 2 -s 8 -d 5"), (IPV4, "udp -c 1 -s 65507"),
    (IPV4, "udp -c 2 -d 16 -s 1200 --segment"), (IPV4, "udp -c 5 -r 5000"),
    (IPV4, "bulk"), (UNIX, "bulk -c 1 -s 1.5M"),
    (IPV4, "connect"), (UNIX, "connect"), (IPV4, "connect -r 5000"),
])
def test_a_count_is_met_exactly(pool_arknetd, net, host, arguments):
    address = net.address(host)
    pool_arknetd(echo(address, protocol="tcp" if host == UNIX else "both"))
    results = json.loads(Bench(f"{arguments} -n 50 --timeout 20s --json", address).finish()[0])
    [target] = results["targets"]
    assert (results["mode"], target["address"]) == (arguments.split()[0], address_text(address))
    assert (*counts(target), target["error"]) == (50, 0, 0, None)
    assert target["rate"] == pytest.approx(50 / target["seconds"])
    assert target["bytes_per_second"] == pytest.approx(target["rate"] * results["size"])
    latency = target["latency_us"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"]
    assert 0 < latency["mean"] <= latency["p999"]


@pytest.mark.parametrize("mode, senders", [("tcp", 4), ("udp", 4), ("connect", 34)])
def test_the_server_sees_the_count_and_a_warm_up(serve, mode, senders):
    server = serve(mode)
    measure(f"{mode} -c 4 -n 30 --timeout 20s", server.address)
    assert (len(server.seen), len(set(server.seen))) == (34, senders)


@pytest.mark.parametrize("mode", ["tcp", "udp"])
def test_it_can_be_the_upstream_of_a_forwarder(pool_arknetd, net, mode):
    address, upstream = net.address(), net.address()
    pool_arknetd(forward(address, upstream, protocol=mode))
    arguments = f"{mode} -c 4 -n 40 --timeout 20s --echo {address_text(upstream)}"
    assert counts(measure(arguments, address)) == (40, 0, 0)


def test_an_echo_address_that_is_taken(net):
    taken = net.listen().getsockname()
    output, said = Bench(f"tcp --echo {address_text(taken)}", taken).finish(1)
    assert output == "" and "--echo" in said and "in use" in said


def test_connections_wrap_around_a_range_of_ports(serve, net):
    first = net.ports.take(3)
    servers = [serve("tcp", sock=net.listen((IPV4, first + n))) for n in range(3)]
    Bench(f"tcp -c 7 -n 1 {IPV4}:{first}-{first + 2}").finish()
    assert [len(set(server.seen)) for server in servers] == [3, 2, 2]


@pytest.mark.parametrize("mode", ["tcp", "connect"])
def test_a_full_unix_backlog_is_waited_for(serve, net, mode):
    server = serve(mode, sock=net.listen(net.address(UNIX), backlog=0))
    assert counts(measure(f"{mode} -c 20 -n 40 --timeout 20s", server.address)) == (40, 0, 0)


def test_text_for_several_addresses_of_which_one_fails(serve, net):
    addresses = [serve("tcp").address, serve("tcp").address, net.address()]
    output, said = Bench("tcp -c 2 -n 20 --", *addresses).finish(1)
    lines = output.splitlines()
    assert lines[::4] == list(map(address_text, addresses))
    assert [line.split()[0] for line in lines[1::4]] == ["20", "20", "0"]
    assert lines[5].endswith("x the first")
    assert lines[3::4] == ["  0 errors, 0 lost"] * 2 + ["  2 errors, 0 lost"]
    assert said.endswith(f"{lines[8]}: Connection refused\n") and said.count("\n") == 1


def test_a_rate_holds_across_turns_shorter_than_its_interval(serve):
    servers = [serve("tcp"), serve("tcp")]
    watch = Stopwatch()
    bench = Bench("tcp -c 4 -r 40 -t 200ms --slice 10ms --json", *(s.address for s in servers))
    for target, server in zip(bench.targets(), servers):
        assert counts(target) == (8, 0, 0) and target["seconds"] >= 0.2
        assert sorted(server.seen) == sorted([0, 1, 2, 3] * 3)
    assert watch.reached(0.4)


def test_at_a_fixed_rate_a_stall_delays_every_message_that_fell_due(serve):
    def stall(message):
        time.sleep(0.5)
        return [message]

    # All 20 fall due in the first 0.1 s of the stall.
    target = measure("tcp -c 1 -r 200 -n 20", serve("tcp", corrupting({1}, stall)).address)
    assert counts(target) == (20, 0, 0)
    assert target["latency_us"]["p50"] >= 400_000


@pytest.mark.parametrize("mode", ["tcp", "connect"])
@pytest.mark.parametrize("corrupt, cause", [
    (altered, DIFFERENT),
    (lambda message: [message[1:]], DIFFERENT),
    (lambda message: [message, message], SURPLUS),
    (lambda message: [message[:-1]], SILENT),
    (lambda message: [], SILENT),
    (lambda message: None, CLOSED),
], ids=["altered", "first-missing", "doubled", "last-missing", "dropped", "closed"])
def test_a_spoiled_stream_fails_and_the_others_finish_the_count(serve, mode, corrupt, cause):
    server = serve(mode, corrupting({10}, corrupt))
    target = measure(f"{mode} -c 3 -n 30 --timeout 1s", server.address, status=1)
    assert (*counts(target), target["error"]) == (29, 1, 1, cause)


@pytest.mark.parametrize("corrupt, lost, errors", [
    (altered, 2, 2),
    (lambda message: [message[:-1]], 2, 2),
    (lambda message: [message + b"x"], 2, 2),
    (lambda message: [b"\xff" * SIZE, b"", message], 0, 4),
    (lambda message: [], 2, 0),
    (lambda message: [message, message], 0, 0),
], ids=["altered", "short", "long", "foreign", "dropped", "doubled"])
def test_spoiled_datagrams(serve, corrupt, lost, errors):
    server = serve("udp", corrupting({5, 9}, corrupt))
    target = measure("udp -c 1 -d 4 -n 30", server.address, status=int(errors > 0))
    assert counts(target) == (30 - lost, lost, errors)
    assert target["error"] == ("a datagram came back altered" if errors else None)


def test_datagrams_may_return_out_of_order(serve):
    held = []

    def swap_pairs(number, message):
        held.append(message)
        return [] if number % 2 else held[:-3:-1]

    target = measure("udp -c 1 -d 2 -n 20", serve("udp", swap_pairs).address)
    assert (*counts(target), target["reordered"], target["duplicated"]) == (20, 0, 0, 10, 0)


@pytest.mark.parametrize("pace", ["", "-r 1000"])
def test_copies_are_counted_and_late_datagrams_are_not_copies(serve, pace):
    held = []

    def reply(number, message):
        held.append(message)
        return {3: [message] * 3, 5: [], 9: [held[2], message]}[number] if number in (3, 5, 9) \
            else [message]

    target = measure(f"udp -c 1 -n 20 {pace}", serve("udp", reply).address)
    assert (*counts(target), target["duplicated"], target["reordered"]) == (19, 1, 0, 3, 0)
    assert target["loss_percent"] == 5


def test_jitter_is_the_change_from_one_round_trip_to_the_next(serve):
    def every_other_slowly(number, message):
        time.sleep(0.1 * (number % 2))
        return [message]

    target = measure("udp -c 1 -n 6 --timeout 20s", serve("udp", every_other_slowly).address)
    assert 50_000 < target["jitter_us"] <= target["latency_us"]["p999"]


@pytest.mark.parametrize("mode", ["tcp", "udp"])
def test_a_fixed_rate_does_not_wait_for_replies(serve, mode):
    held = []

    def all_at_the_end(number, message):
        held.append(message)
        return [message] if number == 0 else held[1:] if number == 50 else []

    target = measure(f"{mode} -c 1 -r 500 -n 50 --timeout 5s", serve(mode, all_at_the_end).address)
    assert (*counts(target), target["not_sent"]) == (50, 0, 0, 0)


def test_a_backlog_does_not_draw_the_run_out(serve):
    server = serve("tcp", lambda _, message: time.sleep(0.02) or [message])
    target = measure("tcp -c 1 -r 10000 -n 1000 --timeout 1s", server.address, status=1)
    assert "lower --rate" in target["error"]


def test_what_falls_due_while_the_program_is_stopped_is_not_lost(serve):
    server = serve("udp")
    bench = Bench("udp -c 1 -r 100 -n 200 --timeout 0.5s --json", server.address)
    wait_until(lambda: len(server.seen) > 2, "some messages")
    bench.send_signal(signal.SIGSTOP)
    time.sleep(1)
    bench.send_signal(signal.SIGCONT)
    [target] = bench.targets()
    assert target["not_sent"] == 200 - (len(server.seen) - 1) >= 40 and target["lost"] < 10


def test_an_interval_has_the_losses_of_its_own_messages(serve):
    server = serve("udp", corrupting({1, 2}, lambda message: []))
    bench = Bench("udp -c 1 -r 100 -t 1h --interval 500ms", server.address)
    head, first, second = (bench.stdout.readline().split() for _ in range(3))
    bench.send_signal(signal.SIGINT)
    assert ", 2 lost (" in bench.finish()[0]
    assert head[:3] == ["FROM_S", "RETURNED", "LOST"]
    assert (first[0], first[2], second[0], second[2]) == ("0.0", "2", "0.5", "0")


def test_intervals_leave_json_alone(serve):
    output, said = Bench("tcp -c 2 -r 200 -n 40 --interval 50ms --json",
                         serve("tcp").address).finish()
    assert json.loads(output)["targets"][0]["completed"] == 40
    assert sum(int(line.split()[1]) for line in said.splitlines()[1:]) == 40


def test_time_after_a_server_falls_silent_counts(serve):
    server = serve("udp", lambda number, message: [message] * (number < 2))
    target = measure("udp -c 1 -t 500ms", server.address)
    assert counts(target) == (1, 1, 0) and target["seconds"] >= 0.5


def test_a_silent_udp_server_does_not_cost_a_time_out_for_each_group_of_flows(net):
    target = measure("udp -c 4000 -n 5 --timeout 0.5s", net.udp().getsockname(), status=1)
    assert (*counts(target), target["error"]) == (0, 5, 0, "nothing came back")


@pytest.mark.parametrize("mode", ["tcp", "udp", "bulk", "connect", "idle"])
def test_nobody_listens(net, mode):
    target = measure(f"{mode} -c 3 -t 1h", net.address(), status=1)
    assert (*counts(target), target["error"]) == (0, 0, 3, "Connection refused")


def test_at_a_fixed_rate_the_share_of_a_failed_connection_is_not_sent(serve):
    server = serve("tcp", corrupting({2}, lambda message: None))
    target = measure("tcp -c 2 -r 100 -n 40", server.address, status=1)
    assert (target["completed"], target["errors"]) == (20, 1)
    assert target["lost"] + target["not_sent"] == 20 and target["not_sent"] > 0


def test_a_fixed_rate_ends_with_the_last_connection(serve):
    server = serve("tcp", corrupting({3}, lambda message: None))
    target = measure("tcp -c 1 -r 100 -t 1h", server.address, status=1)
    assert (target["completed"], target["error"]) == (2, CLOSED)


@pytest.mark.parametrize("arguments", ["tcp", "udp", "connect", "tcp -r 500"])
def test_an_interrupt_gives_the_results_so_far(serve, arguments):
    server = serve(arguments)
    bench = Bench(f"{arguments} -c 2 -t 1h --timeout 20s --json", server.address)
    wait_until(lambda: len(server.seen) > 10, "some messages")
    bench.send_signal(signal.SIGINT)
    assert bench.targets()[0]["completed"] == len(server.seen) - 2


def test_a_second_interrupt_does_not_wait_for_replies(serve):
    server = serve("tcp", lambda *_: [])
    bench = Bench("tcp -c 1 --timeout 1h", server.address)
    wait_until(lambda: server.seen, "a message")
    wait_until(lambda: bench.send_signal(signal.SIGINT) or bench.poll(), "the end")
    bench.finish(-signal.SIGINT)


@pytest.mark.parametrize("killed", [0, 1])
def test_idle_connections_are_held_and_then_checked(pool_arknetd, net, killed):
    address = net.address()
    daemon = pool_arknetd(echo(address))
    bench = Bench("idle -c 150 -t 1h --json", address)
    try:
        assert "holding 150 connections" in bench.stderr.readline()
        sessions = daemon.control.sessions()
        assert len(sessions) == 150
        for session in sessions[:killed]:
            daemon.control.ask("kill", id=session["id"])
    finally:
        bench.send_signal(signal.SIGINT)
    assert counts(bench.targets(status=killed)[0]) == (150 - killed, 0, killed)


def test_idle_lasts_for_the_duration(serve):
    watch = Stopwatch()
    assert counts(measure("idle -c 3 -t 0.3", serve("tcp").address)) == (3, 0, 0)
    assert watch.reached(0.3)


@pytest.mark.parametrize("host, arguments, connections, size", [
    (IPV4, "tcp -n 6", 3, SIZE), (IPV6, "tcp -n 6 -d 5 -s 20K", 3, 20 << 10),
    (IPV4, "tcp -n 6 -r 500", 3, SIZE), (IPV4, "connect -n 6", 9, SIZE),
    (IPV4, "bulk -n 6 -s 5M", 3, 5 << 20), (UNIX, "bulk -n 6", 3, 1 << 20),
    (IPV4, "idle -t 1ms", 3, SIZE),
])
def test_tls_is_pinned_never_resumed_and_ended_cleanly(serve_tls, host, arguments, connections,
                                                       size):
    server = serve_tls(host=host)
    count = 3 if arguments.startswith("idle") else 6
    assert counts(measure(f"{arguments} -c 3 --tls --timeout 20s", server.address)) == (count, 0, 0)
    wait_until(lambda: len(server.ended) == connections, "close_notify on every connection")
    assert sum(server.ended) == (count + 3) * size
    assert server.agreed == [("TLSv1.3", "TLS_AES_128_GCM_SHA256", False)] * connections
    assert server.names == [None] * connections


@pytest.mark.parametrize("arguments", ["tcp -c 5 -d 3", "bulk", "connect -c 5"])
def test_tls_through_a_forwarder(pool_arknetd, net, certificate, arguments):
    address, upstream = net.address(), net.address()
    pool_arknetd(forward(address, upstream, tls={"certificate": str(certificate)}))
    arguments += f" --tls -n 20 --timeout 20s --echo {address_text(upstream)}"
    assert counts(measure(arguments, address)) == (20, 0, 0)


def test_tls_sends_a_host_name(serve_tls):
    server = serve_tls(host=socket.getaddrinfo("localhost", None)[0][4][0])
    Bench(f"tcp --tls -c 1 -n 1 localhost:{server.address[1]}").finish()
    assert server.names == ["localhost"]


@pytest.mark.parametrize("corrupt, cause", [
    (altered, DIFFERENT), (lambda message: [], SILENT), (lambda message: None, CLOSED),
], ids=["altered", "dropped", "closed"])
def test_a_spoiled_tls_stream_fails_alone(serve_tls, corrupt, cause):
    server = serve_tls(corrupting({10}, corrupt))
    target = measure("tcp --tls -c 3 -n 30 --timeout 2s", server.address, status=1)
    assert (*counts(target), target["error"]) == (29, 1, 1, cause)


def test_each_failed_handshake_has_its_own_cause(serve, serve_tls, net):
    addresses = [serve_tls(newest=ssl.TLSVersion.TLSv1_2).address,
                 serve("tcp", lambda *_: [b"220 ready\r\n"]).address, net.address()]
    targets = Bench("tcp --tls -c 2 -n 5 --json", *addresses).targets(status=1)
    assert [counts(target) for target in targets] == [(0, 0, 2)] * 3
    assert [target["error"] for target in targets] == [
        "TLS failed: tlsv1 alert protocol version", "TLS failed: wrong version number",
        "Connection refused"]


def test_progress_shows_on_a_terminal_only(serve):
    server = serve("tcp")
    arguments = "tcp -c 1 -r 100 -n 30 --json"
    assert Bench(arguments, server.address).finish()[1] == ""

    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as reader, open(terminal, "wb", 0) as writer:
        assert Bench(arguments, server.address, stderr=writer).targets()[0]["completed"] == 30
        writer.write(b"\n")
        shown = reader.readline()
    assert re.fullmatch(rb"(\r\x1b\[K[\d.]+ s: \d+ round trips, 0 errors, 0 lost)+\r\x1b\[K\r\n",
                        shown)


@pytest.mark.parametrize("arguments, cause", [
    ("", "give a mode and an address"),
    ("tcp", "give a mode and an address"),
    ("sctp @", 'unknown mode "sctp"'),
    ("\x1b[2J @", r'unknown mode "\x1b[2J"'),
    ("tcp 127.0.0.1", '"127.0.0.1"'),
    ("tcp unix:/\x1b[2J", r"\x1b[2J"),
    ("tcp *:7", "cannot be reached"),
    ("udp unix:/nonexistent", "cannot be reached"),
    ("tcp" + " @" * 17, "at most 16"),
    ("tcp @ --fast", 'unknown option "--fast"'),
    ("tcp @ -c", "-c needs a value"),
    *((f"tcp @ -c {value}", "--connections") for value in (0, -1, 1.5, "1e3", "nan", 1000001)),
    *((f"tcp @ -t {value}", "--duration") for value in (0, "0.5ms", "25h", "5x", ".")),
    ("tcp @ -s 1025M", "--size"),
    ("udp @ -s 7", "8 to 65507"),
    ("udp @ -s 64K", "8 to 65507"),
    ("tcp @ -c 4000 -d 1024", "--connections times --depth"),
    ("idle @ -n 1", "remove --count"),
    ("connect @ -d 2", "remove --depth"),
    ("tcp @ --segment", "--segment is for udp"),
    ("udp @ --segment -r 1", "without --rate"),
    ("tcp @ --dont-fragment", "--dont-fragment is for udp"),
    ("idle @ --interval 1s", "remove --interval"),
    ("udp @ --interval 0", "--interval"),
    ("udp @ --tls", "--tls is for streams"),
    ("tcp @ --echo nowhere", '--echo "nowhere"'),
])
def test_bad_arguments(net, arguments, cause):
    output, said = Bench(arguments.replace("@", address_text(net.address()))).finish(2)
    assert output == "" and cause in said and said.count("\n") == 1


def test_hello_takes_the_route_of_its_name_on_every_connection(pool_arknetd, net):
    address, upstream = net.address(), net.address()
    daemon = pool_arknetd(echo(upstream), {"name": "shared", "listen": address, "routes": [
        {"server_name": "a.test", "forward": upstream}]})
    [target] = Bench("connect --hello a.test -c 2 -n 10 --json", address).targets()
    [route] = daemon.control.endpoints()["shared"]["routes"]
    assert route["sessions_total"] >= target["completed"] == 10
    assert "whole message" in Bench("tcp --hello a.test", address).finish(2)[1]
