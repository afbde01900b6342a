"""What reloads and upgrades add, change and remove. None of it may cost a TCP session."""

import contextlib
import random
import threading

from harness.streams import background, is_readable

CAPS = ("bandwidth", "bandwidth_per_source", "bandwidth_per_session")
RATES = ("4MB/s", "100Mbit/s", "1Gbit/s")

# No client of the scenario is in this network.
STRANGERS = "127.99"


def stranger(rng):
    return f"{STRANGERS}.{rng.randrange(4)}.0/{rng.choice([24, 32])}"


class Settings:
    """Also answers the health checks. `top_level` has the keys that belong beside the endpoints."""

    def __init__(self, link, directory, rng):
        self._link = link
        self._rng = rng
        self._directory = directory
        self._health = link.net.listen(link.net.address(link.test_host))
        self._verdicts = random.Random(rng.getrandbits(64))
        # `keep_tos` fits no endpoint that serves only TCP.
        self.top_level = {"defaults": {"deny": [self._list("denied", [])], "keep_tos": True}}

    @contextlib.contextmanager
    def serving(self):
        closing = threading.Event()
        answering = background(self._answer_checks, closing)
        try:
            yield
        finally:
            closing.set()
        answering.result()

    def vary(self, endpoints):
        """Rewrite the list files, and return the endpoints with keys drawn anew."""
        self._list("denied", [stranger(self._rng) for _ in range(self._rng.randrange(50))])
        return [self._vary(dict(endpoint)) for endpoint in endpoints]

    def _vary(self, endpoint):
        rng, name = self._rng, endpoint["name"]
        if "offload" in endpoint:
            endpoint["offload"] = rng.random() < 0.8
        # A UDP endpoint with `replies` has no sessions to cap.
        caps = () if endpoint.get("offload") else CAPS[:2] if "replies" in endpoint else CAPS
        endpoint.update((cap, rng.choice(RATES)) for cap in caps if rng.random() < 0.2)
        if isinstance(endpoint.get("forward"), str) and rng.random() < 0.3:
            endpoint["forward"] = [self._list(name, [endpoint["forward"]])]
        if name == "queue":
            endpoint["forward"] = [{**upstream, "max_sessions": rng.randint(1, 3)}
                                   for upstream in endpoint["forward"]]
            if rng.random() < 0.8:
                endpoint["check"] = {"port": self._health.getsockname()[1], "http": "/", "rise": 1,
                                     "fall": 1, "timeout": "5s",
                                     "interval": rng.choice(["30ms", "80ms"])}
        else:
            # Sessions outlive an endpoint that changes its name, but its checks end with it.
            endpoint["name"] += rng.choice(["", "", "-2"])
        return endpoint

    def _list(self, name, entries):
        path = self._directory / f"{name}.list"
        path.write_text("".join(f"{line}\n" for line in ("# of the soak", *entries)))
        return {"file": str(path)}

    def _answer_checks(self, closing):
        """One check in five fails, which sends new clients to the queue."""
        while not closing.is_set():
            if is_readable(self._health, 0.02):
                with self._link.net.accept(self._health) as sock, contextlib.suppress(OSError):
                    # If a lossy link drops a check's reset, the other checks must not wait long.
                    sock.settimeout(1)
                    sock.recv(4096)
                    status = 503 if self._verdicts.random() < 0.2 else 200
                    sock.sendall(b"HTTP/1.1 %d Soak\r\nContent-Length: 0\r\n\r\n" % status)
