"""Upstreams that fail without a check to watch them, and those that an operator disables."""

import contextlib

import pytest

from harness.balancer import RETRY_S, Balancer, entry
from harness.daemon import echo, forward
from harness.network import IPV4, UNIX
from harness.reasons import assert_dropped, assert_ended, assert_refused
from harness.streams import KIB, exchange, expect, is_readable, reset
from harness.traffic import Churn, port_range
from harness.upstreams import NAME_QUERY, Upstream, ask_name
from harness.waiting import TIMEOUT_S, Stopwatch, ticks, wait_until

REFUSED = "is down: Connection refused"
UNANSWERED_S = 5


def mark_down(db, server):
    """Stop the upstream that is next in turn, and let one session find that out."""
    server.stop()
    client = db.client()
    client.send(NAME_QUERY)
    db.wait_for(server, state="down")
    return client


def test_failed_connects_are_unseen_by_the_client(balancer, net, rng):
    refusing, missing, hanging = net.address(), net.address(UNIX), net.black_hole()
    listener = net.listen()
    db = balancer([refusing, missing, hanging, entry(listener.getsockname(), backup=True)],
                  connect_timeout="300ms")
    client, early = db.client(), rng.randbytes(8 * KIB)
    client.sendall(early)
    server = net.accept(listener)
    expect(server, early)
    exchange(client, server)

    for failed in refusing, missing, hanging:
        assert db.status(failed).items() >= {"state": "down", "failures": 1, "sessions": 0}.items()
    assert db.status(listener.getsockname())["sessions"] == 1
    db.daemon.wait_until_holding(sockets=2)


def test_one_failure_takes_an_upstream_out_of_turn(balancer, upstream, protocol):
    dead, *living = (upstream() for _ in range(3))
    db = balancer([dead, *living], protocol)
    mark_down(db, dead)
    assert set(db.distribution(8)) == {server.name for server in living}
    assert db.addresses(dead) == {dead.name: False}
    assert (db.metric("up", dead), db.metric("failures_total", dead)) == (0, 1)
    db.assert_changes(dead, REFUSED)


def test_flow_moves_with_its_next_datagram_after_an_icmp_error(balancer, upstream):
    first, second = upstream(), upstream()
    db = balancer([first, entry(second, backup=True)], "udp")
    witness, bystander = db.client(), db.client()
    assert ask_name(witness) == ask_name(bystander) == first.name
    first.stop()
    witness.send(NAME_QUERY)
    db.wait_for(first, state="down")
    assert ask_name(witness) == ask_name(bystander) == second.name
    assert_ended(db.daemon, "db", upstream_down=2)


def test_flows_leave_a_host_that_has_become_unreachable(pool_arknetd, private_net):
    near, far = "10.9.0.1", "10.9.0.2"
    private_net.ip("link add near type veth peer name far", "link set near up", "link set far up",
                   "ntable change name arp_cache dev near retrans 100",
                   f"address add {near}/24 dev near", f"address add {far}/32 dev lo")
    with (contextlib.closing(Upstream(private_net, private_net.address(far))) as lost,
          contextlib.closing(Upstream(private_net, private_net.address(near))) as spare):
        db = Balancer(pool_arknetd, private_net, [lost, entry(spare, backup=True)], "udp",
                      source=near)
        witness, bystander = db.client(), db.client()
        assert ask_name(witness) == ask_name(bystander) == lost.name
        # The route stays, so the send succeeds, and the ICMP error comes when ARP gives up.
        private_net.ip(f"address del {far}/32 dev lo")
        witness.send(NAME_QUERY)
        db.assert_changes(lost, "is down: No route to host")

        busy_s = db.daemon.cpu_seconds()
        for _ in ticks(1, interval_s=0.25):
            assert db.status(lost).items() >= {"state": "down", "sessions": 2}.items()
        assert db.daemon.cpu_seconds() - busy_s < 0.15, "the queued error keeps waking a lane"
        assert ask_name(witness) == ask_name(bystander) == spare.name
        assert_ended(db.daemon, "db", upstream_down=2)


def test_failed_upstream_is_tried_again_after_a_while(pool_arknetd, net, upstream):
    spare, cases = upstream(), []
    for protocol in "tcp", "udp":
        server = upstream()
        db = Balancer(pool_arknetd, net, [server, entry(spare, backup=True)], protocol)
        cases.append((db, server, Stopwatch()))
        mark_down(db, server)
        server.start()

    def all_are_back():
        for case in list(cases):
            db, server, since_failure = case
            if db.reach() == server.name:
                assert since_failure.reached(RETRY_S)
                db.wait_for(server, state="up")
                db.assert_changes(server, REFUSED, "is up")
                cases.remove(case)
        return not cases

    for _ in ticks(TIMEOUT_S, interval_s=0.25):
        if all_are_back():
            break
    assert not cases


def test_with_all_down_each_is_still_tried_once(balancer, upstream, net):
    addresses = [net.address() for _ in range(3)]
    db = balancer(addresses)
    for count in 1, 2:
        assert net.is_refused(db.address)
        assert_ended(db.daemon, "db", connect_failed=count)
        assert [db.status(each)["failures"] for each in addresses] == [count] * 3
    revived = upstream(addresses[1])
    assert db.reach() == revived.name
    db.wait_for(revived, state="up")
    db.assert_changes(revived, REFUSED, "is up")
    db.assert_changes(addresses[0], REFUSED)


def test_with_all_down_a_flow_stays_and_a_new_one_is_still_sent(balancer, upstream):
    server = upstream()
    db = balancer([server], "udp")
    client = mark_down(db, server)
    server.start()
    assert ask_name(client) == db.reach() == server.name
    assert_ended(db.daemon, "db")


def test_backup_that_is_up_comes_before_a_primary_that_is_down(balancer, upstream):
    primary, backup = upstream(), upstream()
    db = balancer([entry(backup, backup=True), primary])
    mark_down(db, primary)
    primary.start()
    assert db.distribution(3) == {backup.name: 3}


def test_primary_comes_first_when_both_are_down(balancer, upstream, net):
    primary, backup = net.address(), net.address()
    db = balancer([entry(backup, backup=True), primary])
    assert net.is_refused(db.address)
    upstream(backup)
    assert upstream(primary).name == db.reach()


def test_refusal_on_one_port_of_a_range_is_no_failure_of_the_upstream(arknetd, net):
    front, back = net.ports.take(2), net.ports.take(2)
    daemon = arknetd(forward(port_range(front, 2), port_range(back, 2), name="db"))
    assert net.is_refused((IPV4, front + 1))
    assert daemon.control.endpoints()["db"]["upstreams"][0]["state"] == "up"


def test_error_of_the_daemons_own_is_no_failure_of_the_upstream(arknetd, private_net):
    private_net.ip("address add 10.9.0.1/32 dev lo")
    address = private_net.listen().getsockname()
    db = Balancer(arknetd, private_net, [address], source="10.9.0.1")
    private_net.ip("address del 10.9.0.1/32 dev lo")
    assert private_net.is_refused(db.address)
    assert db.state(address) == "up"


def test_disable_drains_and_enable_returns(balancer, upstream, protocol):
    first, second = upstream(), upstream()
    db = balancer([first, second], protocol)
    client = db.client()
    assert ask_name(client) == first.name
    for _ in range(2):
        assert len(db.disable(first).splitlines()) == 1
    assert db.distribution(4) == {second.name: 4}
    assert ask_name(client) == first.name
    assert (db.state(first), db.metric("disabled", first)) == ("disabled", 1)

    for _ in range(2):
        assert len(db.enable(first).splitlines()) == 1
    assert db.distribution(4) == {first.name: 2, second.name: 2}
    assert (db.state(first), db.metric("disabled", first)) == ("up", 0)
    db.assert_changes(first, "is disabled", "is enabled")


def test_disabled_upstream_is_not_even_a_last_resort(balancer, net):
    listener = net.listen()
    db = balancer([net.address(), listener.getsockname()])
    db.disable(listener.getsockname())
    assert net.is_refused(db.address)
    assert not is_readable(listener)


def test_with_all_disabled_a_connection_is_reset(balancer, upstream, net):
    server = upstream()
    db = balancer([server])
    db.disable(server)
    assert net.is_refused(db.address)
    assert_ended(db.daemon, "db", no_upstream=1)


def test_with_all_disabled_a_new_flow_is_refused(balancer, upstream):
    server = upstream()
    db = balancer([server], "udp")
    db.disable(server)
    db.client().send(NAME_QUERY)
    assert_refused(db.daemon, "db", no_upstream=1)
    assert_dropped(db.daemon, "db", refused=1)


@pytest.mark.parametrize("command", ["disable", "enable"])
def test_unknown_endpoint_or_upstream_is_an_error(pool_arknetd, net, upstream, command):
    server = upstream()
    db = Balancer(pool_arknetd, net, [server], others=[echo(net.address(), name="probe")])
    refusal = db.daemon.control.refusal
    assert "absent" in refusal(command, endpoint="absent", upstream=server.name)
    assert "127.0.0.2:1" in refusal(command, endpoint="db", upstream="127.0.0.2:1")
    assert server.name in refusal(command, endpoint="probe", upstream=server.name)
    assert "upstream" in refusal(command, endpoint="db")
    assert db.state(server) == "up"


def test_endpoints_that_share_an_address_do_not_share_its_state(balancer, upstream, net):
    server, other = upstream(), net.address()
    db = balancer([server], others=[forward(other, server.address)])
    db.disable(server)
    assert ask_name(net.connect(other)) == server.name


def test_state_and_counts_survive_a_reload(balancer, upstream, protocol):
    down, disabled, up, added = (upstream() for _ in range(4))
    db = balancer([down, disabled, up], protocol)
    db.disable(disabled)
    mark_down(db, down)
    down.start()
    ask_name(db.client())
    total = db.status(up)["sessions_total"]

    db.reload([added, entry(up, weight=2), disabled, down], idle_timeout="5m")
    assert [db.state(each) for each in (down, disabled, up)] == ["down", "disabled", "up"]
    assert (db.status(down)["failures"], db.status(up)["sessions_total"]) == (1, total)
    assert db.distribution(6) == {up.name: 4, added.name: 2}
    db.assert_changes(down, REFUSED)
    db.assert_changes(disabled, "is disabled")


def test_session_outlives_the_removal_of_its_upstream(balancer, upstream, protocol):
    old, new = upstream(), upstream()
    db = balancer([old], protocol)
    client = db.client()
    assert ask_name(client) == old.name
    db.reload([new])
    assert (ask_name(client), db.reach()) == (old.name, new.name)


def test_flow_leaves_a_removed_upstream_once_that_stops_answering(pool_arknetd, net, upstream):
    fading, steady, listed, sink, new = (upstream() for _ in range(5))
    sink.answering = False
    db = Balancer(pool_arknetd, net, [fading, steady, listed, sink], "udp")
    unanswered, answered, still_listed, one_way = (db.client() for _ in range(4))
    for client, server in (unanswered, fading), (answered, steady), (still_listed, listed):
        assert ask_name(client) == server.name
    one_way.send(NAME_QUERY)
    db.wait_for(sink, sessions=1)
    db.reload([new, entry(listed, backup=True)])
    fading.answering = listed.answering = False

    since_silence = Stopwatch()
    for _ in ticks(TIMEOUT_S, interval_s=0.25):
        still_listed.send(NAME_QUERY)
        one_way.send(NAME_QUERY)
        assert ask_name(answered) == steady.name
        if is_readable(unanswered):
            break
        unanswered.send(NAME_QUERY)
    assert since_silence.reached(UNANSWERED_S)
    expect(unanswered, new.name.encode())
    assert_ended(db.daemon, "db", upstream_down=2)
    assert db.status(new)["sessions_total"] == 2 and is_readable(one_way)


def test_removed_upstream_is_listed_while_it_has_sessions(service, net, upstream):
    old, idle, new = upstream(), upstream(), upstream()
    db = Balancer(service, net, [old, idle])
    client = db.client()
    assert ask_name(client) == old.name

    def listed():
        return {each["address"]: (each["removed"], each["sessions"])
                for each in db.daemon.control.endpoints()["db"]["upstreams"]}

    for change in lambda: db.reload([new]), lambda: db.reload([new]), db.daemon.upgrade:
        change()
        assert listed() == {new.name: (False, 0), old.name: (True, 1)}
    db.reload([new, old])
    assert listed() == {new.name: (False, 0), old.name: (False, 1)}
    db.reload([new])
    client.close()
    wait_until(lambda: listed() == {new.name: (False, 0)}, "the removed upstream to go")


def test_removed_upstream_that_an_upgrade_brings_back_is_enabled(service, net, upstream):
    old, new = upstream(), upstream()
    db = Balancer(service, net, [old, new])
    db.disable(old)
    db.reload([new])
    db.daemon.upgrade(forward(db.address, old.address, name="db"))
    assert db.state(old) == "up"


def test_attempts_end_when_the_client_resets(balancer, net):
    hanging = [net.black_hole() for _ in range(3)]
    db = balancer(hanging, connect_timeout="1h")
    client = db.client()
    db.daemon.control.wait_for_sessions(1)
    reset(client)
    assert_ended(db.daemon, "db", client_reset=1)
    assert [db.state(each) for each in hanging] == ["up"] * 3


def test_reload_in_mid_retry_lets_the_session_finish_its_set_up(balancer, upstream, net):
    hanging, old, new = net.black_hole(), upstream(), upstream()
    db = balancer([hanging, old], connect_timeout="400ms")
    client = db.client()
    db.daemon.control.wait_for_sessions(1)
    db.reload([new])
    assert ask_name(client) in (old.name, new.name)


def test_flapping_does_not_flood_the_log(pool_arknetd, net, upstream):
    server = upstream()
    db = Balancer(pool_arknetd, net, [server])
    for _ in range(20):
        server.stop()
        assert net.is_refused(db.address)
        server.start()
        assert db.reach() == server.name
    db.daemon.stop()
    assert db.changes(server)[:2] == [REFUSED, "is up"] and len(db.changes(server)) <= 10


@pytest.mark.parametrize("drained", [False, True], ids=["unannounced", "drained"])
def test_stopping_one_of_three_under_load_fails_no_connection(balancer, upstream, net, drained):
    servers = [upstream() for _ in range(3)]
    db = balancer(servers)
    with Churn(net, db.address, threads=4, use=ask_name) as load:
        load.advance(60)
        if drained:
            db.disable(servers[0])
            db.wait_for(servers[0], sessions=0)
            servers[0].stop()
        else:
            # The kernel resets a connection that is made between the last accept and the close.
            with db.daemon.frozen():
                servers[0].stop()
        load.advance(120)
    assert set(load.completed) == {server.name for server in servers}
    assert set(load.completed[-60:]) == {server.name for server in servers[1:]}
    assert db.state(servers[0]) == ("disabled" if drained else "down")
