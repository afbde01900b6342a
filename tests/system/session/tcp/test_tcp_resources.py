"""What a TCP session holds, and how it chooses between copying and splicing."""

import socket

from harness.relay import TcpRelay, warm_up
from harness.streams import exchange, expect, fill, transfer
from harness.waiting import wait_until


def test_both_legs_have_nodelay_and_keep_alive(tcp_relay):
    relay = tcp_relay()
    before = set(relay.daemon.descriptors("socket"))
    relay.connect()
    legs = set(relay.daemon.descriptors("socket")) - before
    assert len(legs) == 2
    for descriptor in legs:
        with relay.daemon.borrow_socket(descriptor) as leg:
            assert leg.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            wait_until(lambda: leg.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE), "keep-alive")


def test_idle_sessions_hold_their_sockets_and_no_pipe(tcp_relay):
    relay = tcp_relay()
    sessions = [relay.connect() for _ in range(20)]
    wait_until(lambda: relay.daemon.held("pipe") == 0, "the pipes to be closed")
    assert relay.daemon.held("socket") == 40
    for session in sessions:
        exchange(*session)


def test_flow_splices_only_while_its_reads_are_large(arknetd, net):
    relay = TcpRelay(arknetd, net)
    client, server = relay.connect(warm=False)

    def splices_of_small_messages():
        before = relay.daemon.count("splice")
        for _ in range(50):
            exchange(client, server)
        return relay.daemon.count("splice") - before

    assert splices_of_small_messages() == 0
    warm_up(client, server)
    assert relay.daemon.count("splice") > 0
    splices_of_small_messages()
    assert splices_of_small_messages() == 0


def test_stalled_flow_keeps_its_pipe_only_where_one_was_to_be_had(tcp_relay, data_path, rng):
    relay = tcp_relay()
    client, server = relay.connect()
    sent = fill(client, rng)
    if data_path == "splice":
        assert relay.daemon.held("pipe") >= 2
    else:
        assert relay.daemon.count("pipe_size") > 0
        wait_until(lambda: relay.daemon.held("pipe") == 0, "refused pipes to be closed")
    expect(server, sent)


def test_bytes_of_an_abandoned_session_never_reach_the_next(tcp_relay, rng):
    relay = tcp_relay()
    for _ in range(2):
        client, server = relay.connect()
        fill(server, rng)
        client.close()
        relay.daemon.wait_until_holding(sockets=0)
        for client, server in relay.connect(), relay.connect():
            transfer(server, client, rng.randbytes(100_000))
            client.close()
            server.close()
