"""One run of the service under faults and traffic: reloads and upgrades, a pause, and a stop."""

import collections
import contextlib
import json
import random
import threading
import time

from harness.control import read_reply
from harness.daemon import echo
from harness.streams import background
from harness.traffic import BOTH
from harness.waiting import wait_until

from .chaos import Chaos
from .datagrams import Datagrams
from .settings import Settings, stranger
from .streams import Streams

CLIENTS = 8
IDLE_WINDOW_S = 0.1

# The kernel features that tests/faults/faults.c can take away for a whole run.
FEATURES = ("pipe_size", "mmsg", "gro_option", "gso_option", "gso_message")


class Scenario:
    """`odds` are for `Chaos.set_odds`. `counts` counts outcomes, operations and faults."""

    def __init__(self, launcher, link, directory, rng, odds):
        self.counts = collections.Counter()
        self._rng = rng
        self._odds = odds
        self._running = threading.Event()
        self._running.set()
        self._chaos = Chaos(directory, rng.getrandbits(64))
        self._streams = Streams(link, rng, self._running)
        self._datagrams = Datagrams(link, rng)
        self._settings = Settings(link, directory, rng)
        reuseport = rng.random() < 0.3
        self._endpoints = [*({**each, "reuseport": reuseport} for each in self._streams.endpoints),
                           *self._datagrams.endpoints]
        self._spare = echo(link.net.address(link.daemon_host), name="spare", protocol=BOTH)
        # While a lost packet is awaited, a session in mid-stream looks quiet to a stop.
        drain = "25s" if link.lossy else rng.choice(["1ms", "20ms", "300ms"])
        missing = [feature for feature in FEATURES if rng.random() < 0.15]
        log = {"format": "json", "sessions": rng.random() < 0.5}
        print(f"{launcher.io} {odds=} {missing=} {reuseport=} {drain=} {log=}")
        self._service = launcher(
            *self._endpoints, net=link, faults=missing, environment=self._chaos.environment,
            settings={"drain_timeout": drain, "log": log, **self._settings.top_level})
        self._processes = [self._service]

    def run(self, seconds):
        at_start = self._resources()
        try:
            with self._traffic():
                self._operate(time.monotonic() + seconds)
        except AssertionError:
            print("sessions at the failure:", self._ask("sessions"))
            raise
        self.counts += self._streams.verify(stopped=False) + self._datagrams.outcomes()
        self._assert_nothing_leaked(at_start)

        with self._traffic():
            time.sleep(self._rng.uniform(0.05, 0.2))
            self._service.begin_stop()
        self._service.expect_exit()
        self._streams.verify(stopped=True)
        self.counts += self._chaos.injected()
        self._assert_log_parses()

    @contextlib.contextmanager
    def _traffic(self):
        ending = threading.Event()

        def repeat(action, rng):
            while self._running.wait() and not ending.is_set():
                action(rng)

        # Few reloads get through harsh faults, so the first change comes ahead of those.
        self._reconfigure()
        self._service.control.ask("reload")
        self._chaos.set_odds(*self._odds)
        with (self._settings.serving(), self._streams.serving(), self._datagrams.serving(),
              contextlib.ExitStack() as workers):
            for action in [self._streams.run_client] * CLIENTS + [self._datagrams.burst]:
                rng = random.Random(self._rng.getrandbits(64))
                workers.callback(background(repeat, action, rng).result)
            workers.callback(ending.set)
            yield

    def _operate(self, until):
        """Every operation happens at least once."""
        operations = [self._reload, self._reload, self._upgrade, self._block, self._report,
                      self._assert_idles]
        while True:
            for operation in self._rng.sample(operations, len(operations)):
                time.sleep(self._rng.uniform(0, 0.3))
                operation()
            if time.monotonic() >= until:
                return

    def _ask(self, command, **fields):
        """The body of the reply, or None if a fault made the request fail or cut the reply."""
        verdict, body = "cut", ""
        with (contextlib.suppress(ConnectionError, AssertionError, ValueError),
              self._service.control.send(command, **fields) as sock):
            verdict, body = read_reply(sock)
        assert verdict == "ok" or self._odds[1], f"{command} with no harsh fault: {verdict} {body}"
        return body if verdict == "ok" else None

    def _reconfigure(self):
        """An endpoint may come or go, and the others change."""
        self._service.configure(*self._settings.vary(self._endpoints),
                                *[self._spare] * self._rng.randrange(2))

    def _reload(self):
        self._reconfigure()
        self.counts["failed reloads" if self._ask("reload") is None else "reloads"] += 1

    def _upgrade(self):
        self._reconfigure()
        answer = self._ask("upgrade")
        pid = json.loads(wait_until(lambda: self._ask("status"), "a status"))["pid"]
        if pid == self._service.pid:
            assert answer is None, f"the old process still serves after: {answer}"
            self.counts["failed upgrades"] += 1
        else:
            self._processes.append(self._service.pass_to(pid))
            self.counts["upgrades"] += 1

    def _block(self):
        """A block looks at every session, and must end none. It may expire, or be lifted."""
        source, duration = stranger(self._rng), self._rng.choice(["50ms", "1h"])
        if answer := self._ask("block", source=source, **{"for": duration}):
            assert "ended 0 sessions" in answer, answer
            self.counts["blocks"] += 1
            if duration == "1h" and self._rng.random() < 0.5:
                self._ask("unblock", source=source)

    def _report(self):
        for command in "sessions", "metrics", "blocks":
            self._ask(command)
        for endpoint in json.loads(self._ask("status") or "{}").get("endpoints", []):
            self.counts["queued"] += endpoint["queue"]["waits"] > 0
            self.counts["offloaded"] += endpoint["offloaded_datagrams"] > 0

    def _assert_log_parses(self):
        for line in self._service.log().splitlines():
            try:
                assert {"time", "level"} <= json.loads(line).keys(), line
            except ValueError:
                raise AssertionError(f"a line of the log is not JSON: {line}") from None

    def _assert_idles(self):
        """With every peer held wherever it happens to be, the daemon must come to use no CPU."""
        def used():
            return [each.cpu_seconds() for each in self._processes]

        def idles():
            before = used()
            time.sleep(IDLE_WINDOW_S)
            return used() == before

        self._processes = [each for each in self._processes if each.poll() is None]
        self._running.clear()
        try:
            wait_until(idles, "the daemon to stop spinning")
        finally:
            self._running.set()

    def _resources(self):
        status = self._service.control.status()
        return {"sessions": status["sessions"], "predecessors": status["predecessors"],
                "budget": status["descriptors"]["capacity"] - status["descriptors"]["left"],
                "descriptors": len(self._service.descriptors())}

    def _assert_nothing_leaked(self, at_start):
        self._chaos.set_odds()
        self._service.reload(*self._endpoints)
        try:
            wait_until(lambda: self._resources() == at_start, "all to be given back")
        except AssertionError:
            assert self._resources() == at_start, f"{self._resources()} after {at_start}"
