"""An upgrade as a transaction: what fails, or comes in between, costs no session."""

import json
import os
import resource
import signal
import subprocess

import pytest

from harness.control import read_reply, request_line
from harness.daemon import MODELS, echo, forward
from harness.handover import HELLO, message
from harness.network import IPV4, UNIX, address_text
from harness.session_mix import SessionMix
from harness.streams import expect, is_readable
from harness.traffic import BOTH, assert_echoes, ping
from harness.upgrade import STEPS, UPGRADED, failure
from harness.waiting import Stopwatch, wait_until

IN_PROGRESS = "an upgrade is in progress"
PID_NAMESPACE = "unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"


@pytest.fixture
def mix(service, net, rng):
    return SessionMix(service, net, rng)


def assert_unharmed(mix, failures):
    """The old process has all that it had, and can still be upgraded."""
    daemon = mix.daemon
    status = daemon.control.status()
    assert (status["pid"], status["upgrades"]) == (daemon.pid, {"succeeded": 0, "failed": failures})
    assert {pid for pid, _ in daemon.all_states()} == {daemon.pid}
    assert not any(state.startswith("MAINPID") for state in daemon.states())
    mix.check()
    daemon.install()
    daemon.upgrade(*mix.endpoints)
    assert daemon.control.metrics().by("result", "upgrades_total") == {
        "success": 1, "failure": failures}
    mix.finish_all()


def test_program_that_cannot_succeed_is_named_with_the_reason(mix, directory):
    daemon, said = mix.daemon, directory / "said"
    daemon.installed.unlink()
    assert f"cannot start {daemon.installed}: No such file" in daemon.failed_upgrade()
    daemon.install(daemon.config_path)
    assert "Permission denied" in daemon.failed_upgrade()
    daemon.install_script("exit 1")
    assert "ended without a word" in daemon.failed_upgrade()

    daemon.install_script(f"cat {said} >&3; exec cat <&3")
    said.write_bytes(message(HELLO, b"\3\4" + b"9.0\x1b\0"))
    reason = daemon.failed_upgrade()
    assert "reads state formats 3 to 4, and this one writes 2" in reason and "\x1b" not in reason
    for nonsense in b"not the start of any message", message(HELLO, b"\1"), message(99, b""):
        said.write_bytes(nonsense)
        assert "does not speak this version's protocol" in daemon.failed_upgrade()
    daemon.wait_for_log("cannot start .*: No such file")
    daemon.wait_until_holding(mix.sockets)
    assert_unharmed(mix, 7)


def test_file_that_the_successor_rejects_or_cannot_bind_changes_nothing(mix, net):
    daemon, taken, path = mix.daemon, net.listen().getsockname(), net.address(UNIX)
    daemon.configure(*mix.endpoints, echo(net.address(), colour="red"))
    reason = daemon.failed_upgrade()
    assert f"{daemon.config_path}:" in reason and "colour" in reason
    daemon.configure(echo(path), echo(taken))
    reason = daemon.failed_upgrade()
    assert address_text(taken) in reason and "in use" in reason
    assert not os.path.exists(path)
    assert_unharmed(mix, 2)


def test_move_from_the_wildcard_needs_a_reload_first(service, private_net):
    net, port = private_net, private_net.ports.take()
    daemon = service(echo(("0.0.0.0", port)), net=net)
    daemon.configure(echo((IPV4, port)))
    assert "reload first" in daemon.failed_upgrade()
    ping(net.connect(("127.0.0.2", port)))
    daemon.control.ask("reload")
    daemon.upgrade()
    ping(net.connect((IPV4, port)))


def test_lack_of_descriptors_changes_nothing(mix, net):
    daemon = mix.daemon
    crowd = [ping(net.connect(mix.echo_address)) for _ in range(200)]
    daemon.install_script(f'ulimit -n 150; exec "{os.environ["ARKNETD"]}" "$@"')
    assert "out of descriptors" in daemon.failed_upgrade()
    daemon.install()

    for step in "listeners", "state":
        request, pid = daemon.upgrade_until(step)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, 3))
        os.kill(pid, signal.SIGCONT)
        assert "out of descriptors" in failure(request)
    for client in crowd:
        ping(client)
    assert_unharmed(mix, 3)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.threads
def test_successor_killed_at_each_step_loses_nothing(service, net, rng, model):
    mix = SessionMix(service, net, rng, settings={"io": MODELS[model]})
    with mix.under_load() as advance:
        for step in STEPS:
            request, pid = mix.daemon.upgrade_until(step)
            if step not in ("state", "commit"):
                advance()
            os.kill(pid, signal.SIGKILL)
            assert "ended without a word" in failure(request), step
            advance()
            mix.daemon.wait_until_holding(mix.sockets)
    assert_unharmed(mix, len(STEPS))


@pytest.mark.parametrize("step, limit_s", [("prepared", 15), ("commit", 3)])
def test_successor_that_hangs_is_killed(mix, step, limit_s):
    watch = Stopwatch()
    request, pid = mix.daemon.upgrade_until(step)
    assert f"did not answer within {limit_s} s" in failure(request)
    assert watch.reached(limit_s)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    assert_unharmed(mix, 1)


def test_successor_that_works_is_waited_for(service, net):
    """It takes longer than a successor may stall, and uses a few percent of a CPU meanwhile."""
    daemon = service(echo(net.address()))
    work = "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done"
    daemon.install_script(f'for second in $(seq 16); do {work}; sleep 1; done\n'
                          f'exec "{os.environ["ARKNETD"]}" "$@"')
    daemon.upgrade()
    assert daemon.control.status()["upgrades"] == {"succeeded": 1, "failed": 0}


@pytest.mark.parametrize("outcome", ["commit", "death"])
def test_nobody_serves_in_the_pause_and_nothing_sent_in_it_is_lost(service, net, outcome):
    address = net.address()
    daemon = service(echo(address, protocol=BOTH))
    clients = [ping(net.client(protocol, address)) for protocol in BOTH]
    request, pid = daemon.upgrade_until("commit")
    clients += [net.client(protocol, address) for protocol in BOTH]
    for client in clients:
        client.send(b"waiting")
    assert not any(is_readable(client, 0.03) for client in clients)
    if outcome == "commit":
        assert daemon.resume(request, pid).moved == 2
    else:
        os.kill(pid, signal.SIGKILL)
        failure(request)
    for client in clients:
        expect(client, b"waiting")
        ping(client)


def test_changes_and_a_second_upgrade_are_refused_meanwhile(mix):
    daemon = mix.daemon
    upstream = {"endpoint": "relay", "upstream": mix.endpoints[0]["forward"]}
    request, pid = daemon.upgrade_until("prepared")
    assert IN_PROGRESS in daemon.failed_upgrade()
    for command, fields in {"reload": {}, "kill": {"id": 1}, "disable": upstream,
                            "enable": upstream}.items():
        assert IN_PROGRESS in daemon.control.refusal(command, **fields)
    assert daemon.control.status()["sessions"] == mix.count
    assert daemon.resume(request, pid).moved == mix.count
    mix.finish_all()


def test_signals_in_the_pause_start_nothing(mix):
    daemon = mix.daemon
    request, pid = daemon.upgrade_until("commit")
    daemon.send_signal(signal.SIGHUP)
    daemon.send_signal(signal.SIGUSR2)
    wait_until(lambda: daemon.log().count(IN_PROGRESS) == 2, "both to be refused")
    daemon.resume(request, pid)
    assert daemon.log().count("upgrading to") == 1
    mix.finish_all()


def test_upgrade_waits_for_a_reload(service, net, dns):
    address, added = net.address(), net.address()
    daemon = service(echo(address), settings=dns.settings)
    client = ping(net.connect(address))
    dns.silent = True
    daemon.configure(echo(address), echo(added, protocol=BOTH),
                     forward(net.address(), ("db.test", net.ports.take())))
    with daemon.control.send("reload") as reloading:
        wait_until(lambda: dns.asked("db.test"), "the reload to ask for the name")
        with daemon.control.send("upgrade") as upgrading:
            daemon.control.settle()
            dns.silent = False
            assert read_reply(reloading)[0] == "ok"
            daemon.follow(read_reply(upgrading)[1])
    assert daemon.control.status()["reloads"]["succeeded"] == 1
    ping(client)
    assert_echoes(net, added)


def test_upgrade_goes_on_when_the_caller_leaves(service, net):
    address = net.address()
    daemon = service(echo(address))
    client = ping(net.connect(address))
    request, pid = daemon.upgrade_until("prepared")
    request.close()
    os.kill(pid, signal.SIGCONT)
    daemon.follow(daemon.wait_for_log("upgraded to .*")[0])
    ping(client)


def test_caller_accepted_before_the_upgrade_gets_its_answer(service, net):
    daemon = service(echo(net.address()))
    with daemon.control.connect() as early, daemon.control.connect() as changing:
        daemon.control.settle()
        old = daemon.pass_to(int(UPGRADED.search(daemon.control.ask("upgrade"))["pid"]))
        early.sendall(request_line("status"))
        assert json.loads(read_reply(early)[1])["pid"] == old.pid
        changing.sendall(request_line("upgrade"))
        assert "has been replaced" in failure(changing)
    old.expect_exit()


@pytest.mark.parametrize("init, reason", [(None, "PID 1"), ("tini", "the container's init")])
def test_upgrade_that_would_end_a_container_is_refused(pool_arknetd, net, directory, init, reason):
    probe = subprocess.run([*PID_NAMESPACE, "true"], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"no pid namespace: {probe.stderr.strip()}")
    address, prefix = net.address(), PID_NAMESPACE
    if init:
        (directory / init).symlink_to("/bin/sh")
        prefix += directory / init, "-c", '"$@"; exit', init
    daemon = pool_arknetd(echo(address), prefix=prefix)
    try:
        client = ping(net.connect(address))
        assert reason in failure(daemon.control.send("upgrade"))
        ping(client)
    finally:
        # unshare passes no signal on.
        os.kill(daemon.notifier(), signal.SIGTERM)
    daemon.expect_exit()


def test_upgrade_that_systemd_could_not_follow_is_refused(service, net):
    daemon = service.spawn(echo(net.address()), environment={"NOTIFY_SOCKET": None},
                           prefix=("sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"))
    daemon.wait_for_log("is ready")
    assert "Type=notify" in daemon.failed_upgrade()
