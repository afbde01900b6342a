"""The servers under test. Each has a main port, and a side port for a second load."""

import contextlib
import functools
import itertools
import os
import signal
import subprocess
import tempfile
import time
from ipaddress import IPv4Address
from pathlib import Path

BUILD = Path(os.environ["ARKNET_BUILD"])
CPUS = sorted(os.sched_getaffinity(0))
SERVER_CPUS = {CPUS[0]}
LOAD_CPUS = {CPUS[-1]}

SERVER_HOST = "127.0.0.1"
LOAD_HOST = "127.0.0.2"

# arknet-bench echoes on these itself.
UPSTREAM = f"{LOAD_HOST}:1100"
SIDE_UPSTREAM = f"{LOAD_HOST}:1101"
SESSIONS_MOST = 9500

_ports = itertools.cycle(range(2000, 30000, 1100))


def pinned(cpus):
    return lambda: os.sched_setaffinity(0, cpus)


@functools.cache
def key_and_certificate():
    return subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-keyout", "-",
         "-subj", "/CN=bench.test"], capture_output=True, text=True, check=True).stdout


@functools.cache
def release_program():
    script = Path(__file__).resolve().parents[1] / "build-release.sh"
    return subprocess.check_output([script], text=True).strip()


def release_name():
    return subprocess.check_output([release_program(), "--version"], text=True).split()[1]


class Subject:
    def __init__(self, label, cpus=SERVER_CPUS):
        self.label = label
        self.port = next(_ports)
        self.address = f"{SERVER_HOST}:{self.port}"
        self.side_address = f"{SERVER_HOST}:{self.port - 1}"
        self._cpus = cpus

    def command(self, file):
        """The command line. `file(text, name)` stores a file and returns its path."""
        raise NotImplementedError

    def is_listening(self):
        return f":{self.port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()

    def __enter__(self):
        self._directory = tempfile.TemporaryDirectory(prefix="arknet-bench-")
        self._log = Path(self._directory.name, "log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self.command(self._store), stdout=log, stderr=log, cwd=self._directory.name,
                preexec_fn=pinned(self._cpus), start_new_session=True)
        deadline = time.monotonic() + 20
        while not self.is_listening():
            if self.process.poll() is not None or time.monotonic() > deadline:
                said = self._log.read_text()
                self.__exit__()
                raise RuntimeError(f"{self.label} did not start:\n{said}")
            time.sleep(0.01)
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._directory.cleanup()

    def cpu_ns(self):
        proc = Path(f"/proc/{self.process.pid}")
        children_ticks = sum(map(int, (proc / "stat").read_text().split()[15:17]))
        return children_ticks * 10**9 // os.sysconf("SC_CLK_TCK") + sum(
            int(path.read_text().split()[0]) for path in proc.glob("task/*/schedstat"))

    def resident_bytes(self):
        rollup = Path(f"/proc/{self.process.pid}/smaps_rollup").read_text()
        return int(rollup.split("Rss:")[1].split()[0]) * 1024

    def _store(self, text, name="configuration"):
        path = Path(self._directory.name, name)
        path.write_text(text)
        return path


class Arknetd(Subject):
    """Every setting is the default, unless `io` or an endpoint's `keys` are given."""

    def __init__(self, label="arknetd", echo=False, io="", endpoints=1, tls=False, denied=0,
                 keys="", **options):
        super().__init__(label, **options)
        self._echo, self._io, self._endpoints = echo, io, endpoints
        self._tls, self._denied, self._keys = tls, denied, keys
        if endpoints > 1:
            self.address += f"-{self.port + endpoints - 1}"

    def command(self, file):
        keys = (f'tls = {{ certificate = "{file(key_and_certificate(), "pem")}"; }};' if self._tls
                else 'protocol = ["tcp", "udp"];') + self._keys
        # No two of the blocks touch, so they cannot be merged.
        blocks = ", ".join(f'"{IPv4Address("127.1.0.0") + 4 * n}/31"' for n in range(self._denied))
        deny = f"deny = [{blocks}];" if blocks else ""
        pairs = [(self.port + n, UPSTREAM) for n in reversed(range(self._endpoints))]
        endpoints = ",\n".join(
            f'{{ listen = "{SERVER_HOST}:{port}"; {keys} {deny if port == self.port else ""} '
            + ("echo = true; }" if self._echo else f'forward = "{upstream}"; }}')
            for port, upstream in [(self.port - 1, SIDE_UPSTREAM), *pairs])
        text = f"io = {{ {self._io} }};\nendpoints = ({endpoints});"
        return [self.program(), "-c", file(text)]

    def program(self):
        return BUILD / "arknetd"


class Release(Arknetd):
    """The last release, which shows what the changes since then have cost."""

    def __init__(self, label="release", **options):
        super().__init__(label, **options)

    def program(self):
        return release_program()


class Haproxy(Subject):
    TUNINGS = {
        "": ("", ""),
        "tuned": ("tune.maxaccept -1", "option tcp-smart-accept\n option tcp-smart-connect"),
        "splice": ("tune.pipesize 1048576\n maxpipes 64",
                   "option splice-request\n option splice-response"),
        "buffers": ("tune.bufsize 262144", ""),
    }

    def __init__(self, tuning="", tls=False):
        super().__init__(f"HAProxy, {tuning}" if tuning else "HAProxy")
        self._tuning, self._tls = self.TUNINGS[tuning], tls

    def command(self, file):
        tls = f"ssl crt {file(key_and_certificate(), 'pem')}" if self._tls else ""
        return ["/usr/sbin/haproxy", "-db", "-f", file(f"""
            global
                maxconn {SESSIONS_MOST}
                {self._tuning[0]}
            defaults
                mode tcp
                timeout connect 5s
                timeout client 1h
                timeout server 1h
                {self._tuning[1]}
            listen side
                bind {self.side_address} {tls}
                server upstream {SIDE_UPSTREAM}
            listen main
                bind {self.address} {tls}
                server upstream {UPSTREAM}\n""")]


class Nginx(Subject):
    def __init__(self, tuned=False):
        super().__init__("nginx, tuned" if tuned else "nginx")
        self._tuned = tuned

    def stream(self):
        buffer, socket = (("proxy_buffer_size 256k;", "rcvbuf=4m sndbuf=4m") if self._tuned
                          else ("", ""))
        return f"""
            server {{ listen {self.side_address}; proxy_pass {SIDE_UPSTREAM}; {buffer} }}
            server {{ listen {self.address} udp {socket}; proxy_pass {UPSTREAM}; {buffer} }}
            server {{ listen {self.address}; proxy_pass {UPSTREAM}; {buffer} }}"""

    def command(self, file):
        accept = "multi_accept on;" if self._tuned else ""
        return ["/usr/sbin/nginx", "-e", "stderr", "-c", file(f"""
            load_module /usr/lib/nginx/modules/ngx_stream_module.so;
            daemon off;
            master_process off;
            pid {self._directory.name}/pid;
            error_log stderr;
            events {{ worker_connections {2 * SESSIONS_MOST}; {accept} }}
            stream {{ {self.stream()} }}""")]


class Socat(Subject):
    def __init__(self, tuned=False):
        super().__init__("socat, tuned" if tuned else "socat")
        self._tuned = tuned

    def command(self, file):
        buffer, option = (["-b", "262144"], ",nodelay") if self._tuned else ([], "")
        return ["socat", *buffer,
                f"TCP4-LISTEN:{self.port},bind={SERVER_HOST},fork,reuseaddr,backlog=1024{option}",
                f"TCP4:{UPSTREAM}{option}"]


class Asio(Subject):
    def __init__(self, label="Asio", model="single", **options):
        super().__init__(label, **options)
        self._model = model

    def command(self, file):
        return [BUILD / "tests/bench/asio_echo", str(self.port), self._model, str(len(self._cpus))]
