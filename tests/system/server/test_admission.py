"""Access rules and the caps by source."""

import contextlib
import socket

import pytest

from harness.admission import AdmissionEcho
from harness.balancer import Balancer
from harness.daemon import SANITIZER, echo
from harness.network import IPV4, IPV6, UNIX, address_text
from harness.proxy import CLIENT, DESTINATION, NAMELESS, TRUSTED, header, udp_header
from harness.reasons import assert_dropped, assert_ended, assert_refused
from harness.streams import KIB, MIB, expect_end, is_readable
from harness.traffic import BOTH, ping, send_run
from harness.upstreams import NAME_QUERY, ask_name
from harness.waiting import Stopwatch, wait_until

ONE, OTHER = "127.0.1.1", "127.0.1.2"


@pytest.fixture
def admission(arknetd, net):
    return lambda **keys: AdmissionEcho(arknetd, net, **keys)


@pytest.fixture
def dual_stack(arknetd, private_net):
    """An endpoint on every address of a namespace that has two /64s."""
    private_net.ip(*(f"address add {host}/64 dev lo nodad"
                     for host in ("fd09::1", "fd09::8000:0:0:2", "fd09:0:0:1::1")))
    return lambda **keys: AdmissionEcho(arknetd, private_net, ("*", 7007), **keys)


def assert_within_rate(passed, rate, stopwatch):
    assert rate <= passed <= rate * (1 + stopwatch.elapsed()) + 1


@pytest.mark.parametrize("keys, admitted, refused", [
    ({"allow": ["127.0.1.0/25", "127.0.3.3"]}, ["127.0.1.0", "127.0.1.127", "127.0.3.3"],
     ["127.0.0.255", "127.0.1.128", "127.0.3.2", "127.0.3.4"]),
    ({"deny": ["127.0.1.0/25", "::/0"]}, ["127.0.0.255", "127.0.1.128"],
     ["127.0.1.0", "127.0.1.127"]),
    ({"allow": ["127.0.1.0/24", "127.0.2.2"], "deny": [ONE, "127.0.2.0/24"]}, [OTHER],
     [ONE, "127.0.2.2", IPV4]),
], ids=["allow", "deny", "deny-wins"])
def test_rules(admission, keys, admitted, refused):
    target = admission(**keys)
    for protocol in BOTH:
        assert [host for host in refused + admitted if target.try_open(protocol, host)] == admitted
    assert_refused(target.daemon, "echo", denied=2 * len(refused))
    assert_dropped(target.daemon, "echo", refused=len(refused))
    assert target.daemon.control.endpoints()["echo"]["sessions_total"] == 2 * len(admitted)


def test_refused_client_never_reaches_the_upstream(balancer, net, protocol):
    address = net.address()
    server = (net.listen if protocol == "tcp" else net.udp)(address)
    db = balancer([address], protocol, deny=[IPV4])
    with contextlib.suppress(ConnectionError):
        db.client().send(NAME_QUERY)
    assert_refused(db.daemon, "db", denied=1)
    assert not is_readable(server)


def test_rules_match_each_family_of_a_dual_stack_listener(dual_stack, protocol):
    target = dual_stack(allow=["127.0.1.0/24", "fd09::/64"], deny=[ONE, "fd09::1"])
    verdicts = {ONE: False, OTHER: True, "fd09::1": False, "fd09::8000:0:0:2": True,
                "fd09:0:0:1::1": False}
    admitted = {host: bool(target.try_open(protocol, host, (host, 7007))) for host in verdicts}
    assert admitted == verdicts


def test_unix_clients_are_one_source_with_a_name_in_rules(arknetd, net):
    allowed, unlisted, denied = (net.address(UNIX) for _ in range(3))
    daemon = arknetd(echo(allowed, name="allowed", allow=["unix"], max_sessions_per_source=2),
                     echo(unlisted, name="unlisted", allow=["0.0.0.0/0", "::/0"]),
                     echo(denied, name="denied", deny=["unix"]))
    for _ in range(2):
        ping(net.connect(allowed))
    for path in allowed, unlisted, denied:
        expect_end(net.connect(path))
    assert_refused(daemon, "allowed", source_sessions=1)
    for name in "unlisted", "denied":
        assert_refused(daemon, name, denied=1)


def test_new_rules_apply_to_new_sessions(admission, protocol):
    target = admission()
    client = target.try_open(protocol, ONE)
    target.reload(deny=[ONE])
    assert not target.try_open(protocol, ONE)
    ping(client)
    target.reload()
    assert target.try_open(protocol, ONE)


def test_a_hundred_thousand_blocks(pool_arknetd, net, rng):
    def host(number):
        return socket.inet_ntoa((0x7F100000 + number).to_bytes(4, "big"))

    blocks = [f"{host(4 * number)}/31" for number in range(100_000)]
    rng.shuffle(blocks)
    target = AdmissionEcho(pool_arknetd, net, deny=blocks)
    for number in 0, 99_999, *rng.sample(range(100_000), 10):
        verdicts = [bool(target.try_open("tcp", host(4 * number + step))) for step in range(4)]
        assert verdicts == [False, False, True, True]


@pytest.mark.parametrize("reuseport", [False, True])
@pytest.mark.threads
def test_session_cap_holds_across_lanes_and_protocols(admission, reuseport):
    target = admission(max_sessions_per_source=6, reuseport=reuseport)
    clients = [target.try_open(protocol, ONE) for protocol in BOTH * 3]
    assert all(clients)
    assert not any(target.try_open(protocol, ONE) for protocol in BOTH * 4)
    assert_refused(target.daemon, "echo", source_sessions=8)
    for client in clients:
        ping(client)

    clients[0].close()
    target.daemon.control.wait_for_sessions(5)
    assert wait_until(lambda: target.try_open("udp", ONE), "the place to be free")
    assert not target.try_open("tcp", ONE)
    assert target.try_open("tcp", OTHER)


@pytest.mark.threads
def test_session_cap_is_exact_when_all_come_at_once(admission, net):
    target = admission(max_sessions_per_source=5, reuseport=True)
    with target.daemon.frozen():
        for protocol in BOTH * 30:
            net.client(protocol, target.address).send(b"ping")
    assert_refused(target.daemon, "echo", source_sessions=55)
    target.daemon.control.wait_for_sessions(5)


def test_session_cap_survives_reloads_and_ignores_older_sessions(admission, protocol):
    target = admission()
    assert target.try_open(protocol)
    older, = target.daemon.control.sessions()
    target.reload(max_sessions_per_source=2)
    assert target.try_open(protocol) and target.try_open(protocol) and not target.try_open(protocol)
    target.daemon.control.ask("kill", id=older["id"])
    target.daemon.control.wait_for_sessions(2)
    target.reload(max_sessions_per_source=3)
    assert target.try_open(protocol) and not target.try_open(protocol)
    target.reload()
    assert target.try_open(protocol)


def test_each_endpoint_has_its_own_cap(arknetd, net):
    addresses = [net.address(), net.address()]
    arknetd(*(echo(address, max_sessions_per_source=1) for address in addresses))
    for address in addresses:
        ping(net.connect(address))
        assert net.is_refused(address)


def test_sessions_that_fail_or_expire_give_their_places_back(balancer, net):
    db = balancer([net.address()], BOTH, max_sessions_per_source=1, idle_timeout="20ms")
    for count in 1, 3, 5:
        assert net.is_refused(db.address)
        db.daemon.sessions(count)
        net.udp_client(db.address).send(NAME_QUERY)
        db.daemon.sessions(count + 1)
    assert_refused(db.daemon, "db")


def test_ipv6_source_is_a_64(dual_stack, protocol):
    target, to = dual_stack(max_sessions_per_source=1), (IPV6, 7007)
    assert target.try_open(protocol, "fd09::1", to)
    assert not target.try_open(protocol, "fd09::8000:0:0:2", to)
    assert target.try_open(protocol, "fd09:0:0:1::1", to)


def test_ipv4_client_is_one_source_on_ipv4_and_dual_stack_listeners(arknetd, private_net, protocol):
    plain, dual = (IPV4, 7007), (IPV4, 7008)
    daemon = arknetd({"name": "echo", "listen": [plain, "*:7008"], "echo": True, "protocol": BOTH,
                      "max_sessions_per_source": 1}, net=private_net)
    clients = [ping(private_net.client(protocol, dual, host)) for host in (ONE, OTHER)]
    with contextlib.suppress(ConnectionError):
        private_net.client(protocol, plain, ONE).send(b"ping")
    assert_refused(daemon, "echo", source_sessions=1)
    assert {each["client"] for each in daemon.control.sessions()} == {
        address_text(client.getsockname()) for client in clients}


def test_session_rate_allows_a_burst_and_then_refills(admission, net):
    target, since_first = admission(session_rate_per_source=5, reuseport=True), Stopwatch()
    with target.daemon.frozen():
        for protocol in BOTH * 30:
            net.client(protocol, target.address, ONE).send(b"ping")

    def all_judged():
        counted = target.daemon.control.endpoints()["echo"]
        return counted["sessions_total"] + counted["refused"]["source_rate"] == 60 and counted

    assert_within_rate(wait_until(all_judged, "60 verdicts")["sessions_total"], 5, since_first)
    assert target.try_open("tcp", OTHER)
    wait_until(lambda: target.try_open("tcp", ONE), "the rate to allow another")
    assert since_first.reached(1 / 5)


def test_reloads_do_not_refill_a_rate(admission, protocol):
    target, since_first, admitted = admission(session_rate_per_source=1), Stopwatch(), 0
    for minutes in range(1, 9):
        admitted += bool(target.try_open(protocol))
        target.reload(session_rate_per_source=1, idle_timeout=f"{minutes}m")
    assert_within_rate(admitted, 1, since_first)


@pytest.mark.parametrize("segments", [1, 10])
@pytest.mark.threads
def test_datagram_rate_is_shared_by_the_flows_of_a_source(admission, net, segments):
    target, since_first = admission(datagram_rate_per_source=25, reuseport=True), Stopwatch()
    clients = [net.udp_client(target.address, ONE) for _ in range(6)]
    with target.daemon.frozen():
        for client in clients * (20 // segments):
            send_run(client, [b"ping"] * segments)
    echoed = []

    def all_judged():
        for client in clients:
            while is_readable(client):
                echoed.append(client.recv(KIB))
        return len(echoed) + target.daemon.control.endpoints()["echo"]["dropped"]["rate"] == 120

    wait_until(all_judged, "120 verdicts")
    assert_within_rate(len(echoed), 25, since_first)
    assert target.try_open("udp", OTHER) and target.try_open("tcp", ONE)
    wait_until(lambda: clients[0].send(b"ping") and is_readable(clients[0], 0.02), "a refill")


def test_datagram_rate_holds_after_an_upgrade_that_renames_the_endpoint(service, net):
    keys = {"protocol": "udp", "datagram_rate_per_source": 1}
    address = net.address()
    daemon = service(echo(address, name="before", **keys))
    client = ping(net.udp_client(address))
    assert daemon.upgrade(echo(address, name="after", **keys)).moved == 1
    for _ in range(100):
        client.send(b"ping")
    wait_until(lambda: daemon.control.endpoints()["before"]["dropped"].get("rate"), "a drop")


def test_sessions_of_a_source_count_when_their_endpoint_comes_back(service, net):
    address = net.address()
    limited = echo(address, name="limited", max_sessions_per_source=1)
    daemon = service(limited)
    ping(net.connect(address))
    daemon.upgrade(echo(address, name="other"))
    daemon.reload(limited)
    assert net.is_refused(address)


def test_datagram_rate_spares_replies(udp_relay):
    relay = udp_relay(datagram_rate_per_source=1)
    client = relay.client()
    session = relay.round_trip(client)
    for _ in range(20):
        relay.upstream.sendto(b"reply", session)
        assert client.recv(16) == b"reply"


def test_datagram_rate_ends_a_loop_with_a_reflector(admission, net):
    target = admission(datagram_rate_per_source=20)
    reflector, since_first, rounds = net.udp_client(target.address), Stopwatch(), 0

    def dropped():
        return target.daemon.control.status()["endpoints"][0]["dropped"]["rate"]

    reflector.send(b"again")
    while wait_until(lambda: is_readable(reflector, 0.01) or dropped(), "a verdict") is True:
        reflector.send(reflector.recv(16))
        rounds += 1
        assert rounds < 1000
    assert_within_rate(rounds, 20, since_first)
    assert_dropped(target.daemon, "echo", rate=1)


def test_rules_judge_the_named_client_and_not_the_peer(admission, protocol):
    target = admission(accept_proxy=TRUSTED, allow=["127.0.1.0/24"], deny=[ONE])
    admitted = [bool(target.try_open_as(protocol, host)) for host in (OTHER, ONE, IPV4)]
    assert admitted == [True, False, False]
    assert not target.try_open(protocol, prefix=NAMELESS["v2"])
    assert_refused(target.daemon, "echo", denied=3)
    assert_ended(target.daemon, "echo", **{"refused": 3} if protocol == "tcp" else {})


def test_caps_count_the_named_client_however_it_is_written(arknetd, private_net):
    target = AdmissionEcho(arknetd, private_net, accept_proxy=TRUSTED, max_sessions_per_source=1,
                           deny=[OTHER])
    ways = [("tcp", "v1"), ("tcp", "v2"), ("udp", "v2")]
    for number, (protocol, version) in enumerate(ways):
        assert target.try_open_as(protocol, f"::ffff:127.0.2.{number}", version)
        assert not target.try_open_as("tcp", f"127.0.2.{number}")
        assert target.try_open_as(protocol, f"fd09:{number}::1", version)
        assert not target.try_open_as(protocol, f"fd09:{number}::2", version)
        assert not target.try_open_as(protocol, f"::ffff:{OTHER}", version)
    assert_refused(target.daemon, "echo", source_sessions=6, denied=3)
    assert f"127.0.2.0:{CLIENT[1]}" in [each["client"] for each in target.daemon.control.sessions()]


@pytest.mark.parametrize("cap, protocol", [("session", "tcp"), ("session", "udp"),
                                           ("datagram", "udp")])
def test_rates_count_the_named_client(admission, net, cap, protocol):
    target = admission(accept_proxy=TRUSTED, **{f"{cap}_rate_per_source": 1})
    assert all(target.try_open_as(protocol, f"127.0.2.{number}") for number in range(8))
    with target.daemon.frozen():
        for _ in range(2):
            net.client(protocol, target.address).send(header("v2", protocol=protocol) + b"ping")
    if cap == "session":
        assert_refused(target.daemon, "echo", source_rate=1)
    else:
        assert_dropped(target.daemon, "echo", rate=1)


def test_client_hashes_alike_whichever_way_it_arrives(arknetd, net, upstream, protocol):
    servers, hosts = [upstream() for _ in range(3)], [f"127.0.2.{number}" for number in range(20)]
    db = Balancer(arknetd, net, servers, protocol, balance="source-hash")
    direct = [db.reach(host) for host in hosts]
    assert len(set(direct)) > 1
    db.reload(servers, balance="source-hash", accept_proxy=TRUSTED)

    def reached(form, host):
        peer = db.client()
        ends = (form.format(host), CLIENT[1]), (form.format(DESTINATION[0]), DESTINATION[1])
        return ask_name(peer, header("v2", *ends, protocol))

    for form in "{}", "::ffff:{}":
        assert [reached(form, host) for host in hosts] == direct


def test_table_of_sources_stays_bounded(pool_arknetd, net):
    target = AdmissionEcho(pool_arknetd, net, accept_proxy=TRUSTED, idle_timeout="10ms",
                           settings={"log": {}}, max_sessions_per_source=1,
                           session_rate_per_source=1, datagram_rate_per_source=1)
    peer, template = net.udp_client(target.address), udp_header() + b"once"
    sent = 0

    def serve(sources):
        """Open a session for this many new sources, and return the memory in use afterwards."""
        nonlocal sent
        for _ in range(sources // 1000):
            for _ in range(20):
                send_run(peer, [template[:16] + (0x7F100000 + sent + number).to_bytes(4, "big")
                                + template[20:] for number in range(50)])
                sent += 50
            wait_until(lambda: target.daemon.control.status()["endpoints"][0]["sessions_total"]
                       == sent, f"{sent} sessions")
        target.daemon.control.wait_for_sessions(0)
        return target.daemon.resident_bytes()

    when_full = serve(67_000)
    # A sanitizer holds on to freed memory, and looks for leaks itself.
    if not SANITIZER:
        # Remembering all of these would take 14 MiB; the sessions' own peak varies by a few.
        assert serve(130_000) - when_full < 8 * MIB
