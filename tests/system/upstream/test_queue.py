"""An upstream's max_sessions, and the clients that wait for a place."""

import socket

import pytest

from harness.balancer import Balancer, entry
from harness.reasons import assert_ended, assert_refused
from harness.streams import KIB, expect, is_readable, receive_all, receive_until_reset, reset
from harness.tls import as_client, identity
from harness.upstreams import ask_name
from harness.waiting import Stopwatch, wait_until

pytestmark = pytest.mark.threads


class Pool:
    """One upstream with `room` places, and clients that each send their number."""

    def __init__(self, arknetd, net, room=1, **keys):
        self._net = net
        self.server = net.listen()
        self.entry = entry(self.server.getsockname(), max_sessions=room)
        self.db = Balancer(arknetd, net, [self.entry], **keys)
        self.clients = []

    def arrive(self, count):
        for _ in range(count):
            self.clients.append(self.db.client())
            self.clients[-1].send(b"%02d" % (len(self.clients) - 1))
            wait_until(lambda: self.status()["sessions_total"] == len(self.clients), "the client")

    def serve(self, number):
        """The next connection must be this client's."""
        connection = self._net.accept(self.server)
        expect(connection, b"%02d" % number)
        return connection

    def finish(self, connection, number):
        connection.close()
        self.clients[number].close()

    def status(self):
        return self.db.daemon.control.endpoints()["db"]

    def wait_for_depth(self, depth):
        wait_until(lambda: self.status()["queue"]["depth"] == depth, f"{depth} queued")


def test_clients_beyond_the_cap_are_served_in_turn(arknetd, net):
    pool = Pool(arknetd, net, room=5)
    pool.arrive(20)
    served = [pool.serve(number) for number in range(5)]
    pool.wait_for_depth(15)
    wait_until(lambda: pool.status()["queue"]["longest_ms"] > 0, "the first client's wait")
    assert [each["state"] for each in pool.db.daemon.control.sessions()].count("queued") == 15
    assert pool.db.daemon.control.metrics()("queue_depth", endpoint="db") == 15
    for number in range(15):
        assert not is_readable(pool.server)
        pool.finish(served[number], number)
        served.append(pool.serve(number + 5))
    queue, metrics = pool.status()["queue"], pool.db.daemon.control.metrics()
    assert (queue["depth"], queue["longest_ms"], queue["waits"]) == (0, 0, 15)
    assert queue["wait_ms"] > 0
    assert metrics("queue_waits_total", endpoint="db") == 15
    assert metrics("queue_wait_seconds_total", endpoint="db") == queue["wait_ms"] / 1000


def test_full_primary_sends_nobody_to_the_backup_and_udp_is_refused(balancer, upstream, protocol):
    primary, backup = upstream(), upstream()
    db = balancer([entry(primary, max_sessions=1), entry(backup, backup=True)], protocol,
                  queue_timeout="300ms")
    assert ask_name(db.client()) == primary.name
    since, second = Stopwatch(), db.client()
    second.send(b"who")
    if protocol == "tcp":
        assert receive_until_reset(second) == b"" and since.reached(0.3)
        assert_ended(db.daemon, "db", queue_timeout=1)
    else:
        assert_refused(db.daemon, "db", no_upstream=1)


@pytest.mark.parametrize("leave", [reset, socket.socket.close])
def test_client_that_leaves_frees_its_place_in_a_full_queue(arknetd, net, leave):
    pool = Pool(arknetd, net, queue_size=1)
    pool.arrive(1)
    waiting = pool.db.client()
    pool.wait_for_depth(1)
    assert net.is_refused(pool.db.address)
    assert_refused(pool.db.daemon, "db", queue_full=1)
    leave(waiting)
    pool.wait_for_depth(0)
    pool.db.client()
    pool.wait_for_depth(1)


def test_whole_request_of_a_queued_client_is_delivered(arknetd, net):
    pool = Pool(arknetd, net)
    pool.arrive(2)
    pool.clients[1].shutdown(socket.SHUT_WR)
    pool.wait_for_depth(1)
    pool.finish(pool.serve(0), 0)
    assert receive_all(net.accept(pool.server)) == b"01"


def test_queue_keeps_its_order_through_a_reload_and_an_upgrade(service, net):
    pool = Pool(service, net)
    pool.arrive(7)
    served = [pool.serve(0)]
    pool.wait_for_depth(6)
    pool.db.reload([{**pool.entry, "max_sessions": 2}])
    served.append(pool.serve(1))
    old = pool.db.daemon.upgrade()
    assert (old.moved, old.kept) == (7, 0)
    pool.wait_for_depth(5)
    for number in range(5):
        assert not is_readable(pool.server)
        pool.finish(served[number], number)
        served.append(pool.serve(number + 2))
    assert pool.status()["queue"]["waits"] == 6


def test_queued_tls_client_gets_an_upstream_that_a_reload_adds(balancer, upstream, net):
    first, second = upstream(), upstream()
    keys = {"tls": identity().files}
    db = balancer([entry(first, max_sessions=1)], **keys)
    assert ask_name(as_client(db.client())) == first.name
    waiting = as_client(db.client())
    waiting.sendall(b"who")
    wait_until(lambda: db.daemon.control.endpoints()["db"]["queue"]["depth"], "the queue")
    db.reload([entry(first, max_sessions=1), second], **keys)
    assert waiting.recv(KIB).decode() == second.name


def test_stop_ends_the_queued_clients_and_lets_the_others_finish(arknetd, net):
    pool = Pool(arknetd, net, settings={"drain_timeout": "1m"})
    pool.arrive(4)
    connection = pool.serve(0)
    pool.wait_for_depth(3)
    pool.db.daemon.begin_stop()
    for client in pool.clients[1:]:
        assert receive_until_reset(client) == b""
    pool.finish(connection, 0)
    pool.db.daemon.expect_exit()
    assert pool.db.daemon.reasons(4) == ["stopped"] * 3 + ["finished"]


def test_clients_wait_while_the_only_upstream_is_disabled(balancer, upstream):
    server = upstream()
    db = balancer([server], when_all_down="queue")
    db.disable(server)
    client = db.client()
    wait_until(lambda: db.daemon.control.endpoints()["db"]["queue"]["depth"], "the queue")
    db.enable(server)
    assert ask_name(client) == server.name


def test_client_that_was_handshaking_in_a_reload_queues_for_the_new_upstream(balancer, upstream):
    old, new = upstream(), upstream()
    keys = {"tls": identity().files, "when_all_down": "queue"}
    db = balancer([old], **keys)
    db.disable(old)
    client = db.client()
    wait_until(db.daemon.control.sessions, "the client")
    db.reload([new], **keys)
    assert ask_name(as_client(client)) == new.name


def test_clients_whose_connects_failed_together_all_get_the_upstream_again(balancer, net):
    server, health = net.listen(backlog=0), net.listen()
    net.connect(server.getsockname())
    db = balancer([server.getsockname()], when_all_down="queue", connect_timeout="400ms",
                  check={"port": health.getsockname()[1], "interval": "20ms", "timeout": "5m",
                         "rise": 1, "expect": "ok"})
    net.accept(health).send(b"ok")
    clients = [db.client() for _ in range(3)]
    wait_until(lambda: db.daemon.control.endpoints()["db"]["queue"]["depth"] == 3, "the queue")
    net.accept(server)
    server.listen(len(clients))
    net.accept(health).send(b"ok")
    for _ in clients:
        net.accept(server).send(b"hello")
    for client in clients:
        expect(client, b"hello")
