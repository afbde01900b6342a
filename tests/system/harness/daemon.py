"""Configuring, starting and stopping the real binary."""

import contextlib
import fcntl
import json
import os
import re
import shlex
import signal
import struct
import subprocess
import tempfile
from pathlib import Path

from .control import Control
from .manager import NotifySocket, passing
from .network import address_text
from .process import Process
from .waiting import wait_until

SANITIZER = os.environ.get("ARKNET_SANITIZER", "")
SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "verify_asan_link_order=0",
    "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
    "TSAN_OPTIONS": "atexit_sleep_ms=0",
}
SANITIZER_REPORT = re.compile(r"Sanitizer|runtime error:")
CONFIG_NAME = "arknetd.conf"
UNIX_DATAGRAM_PROTOCOL = b"UNIX\0"

MODELS = {
    "single": {"model": "single"},
    "shared": {"model": "shared", "lanes": 3, "threads": 2},
    "pool": {"model": "pool", "lanes": 3},
}


def config_text(settings):
    """libconfig syntax: a dict is a group, a list a list, and a tuple an address."""
    def value_text(value):
        if isinstance(value, dict):
            return f"{{ {config_text(value)}}}"
        if isinstance(value, list):
            return f"( {', '.join(map(value_text, value))} )"
        return json.dumps(address_text(value) if isinstance(value, tuple) else value,
                          ensure_ascii=False)

    return "".join(f"{key} = {value_text(value)};\n" for key, value in settings.items())


def write_config(path, settings, endpoints):
    path.write_text(config_text({**settings, "endpoints": list(endpoints)}), encoding="utf-8")


def listen_text(listen):
    return listen if str(listen).startswith("systemd:") else address_text(listen)


def echo(listen, **keys):
    return {"listen": listen_text(listen), "echo": True, **keys}


def forward(listen, upstream, **keys):
    return {"listen": listen_text(listen), "forward": address_text(upstream), **keys}


class Daemon(Process):
    """One arknetd, under the library in tests/faults, with the test as its service manager.

    `descriptor_limit` is (soft, hard). `stderr` is a descriptor to use in place of the log file.
    With `journal`, the daemon is told that its stderr is journald's. `sockets` are pairs of a name
    and a socket, passed as by socket activation. `defaults` are the file's top-level keys.
    A None in `environment` leaves a variable out. `options` go to Popen.
    """

    def __init__(self, arguments, directory, prefix=(), faults=(), descriptor_limit=None,
                 stderr=None, journal=False, environment=None, sockets=(), defaults=None,
                 program=None, stdin=subprocess.DEVNULL, **options):
        self._expected_status = 0
        self._defaults = defaults
        self._at_rest = {}
        self._log = directory / "stderr"
        self._counts = directory / "counts"
        self._notify = NotifySocket(directory / "notify")
        self.config_path = directory / CONFIG_NAME
        self.control = Control(directory / "control.sock")

        variables = {
            "LD_PRELOAD": Path(os.environ["ARKNET_BUILD"], "tests/faults/libfaults.so").resolve(),
            "ARKNET_FAULTS": ",".join(faults),
            "ARKNET_COUNTS": self._counts,
            "NOTIFY_SOCKET": self._notify.path,
            "RUNTIME_DIRECTORY": directory,
            **{name: f"{os.environ.get(name, '')}:{options}"
               for name, options in SANITIZER_OPTIONS.items()},
            **(environment or {}),
        }
        if descriptor_limit:
            prefix = (*prefix, "prlimit", "--nofile={}:{}".format(*descriptor_limit))
        with self._log.open("ab") as log, passing(sockets) as (activator, descriptors):
            if journal:
                identity = os.fstat(log.fileno())
                variables["JOURNAL_STREAM"] = f"{identity.st_dev}:{identity.st_ino}"
            assignments = [f"{name}={value}" for name, value in variables.items()
                           if value is not None]
            removals = [f"--unset={name}" for name, value in variables.items() if value is None]
            program = program or os.environ["ARKNETD"]
            super().__init__(
                [*prefix, *activator, "env", *removals, *assignments, program, *arguments],
                stdin=stdin, stdout=log, stderr=stderr or log, pass_fds=descriptors, **options)

    def configure(self, *endpoints, settings=None):
        """Rewrite the file. `settings` go on top of those that the daemon was started with."""
        write_config(self.config_path, {**self._defaults, **(settings or {})}, endpoints)

    def reload(self, *endpoints, settings=None):
        """Rewrite the file as `configure` does, and reload it."""
        self.configure(*endpoints, settings=settings)
        return self.control.ask("reload")

    def refused_reload(self, *endpoints, settings=None):
        """The same for a reload that must fail. Returns the reasons."""
        self.configure(*endpoints, settings=settings)
        return self.control.refusal("reload")

    def log(self):
        return self._log.read_text(errors="replace")

    def wait_for_log(self, pattern):
        return wait_until(lambda: re.search(pattern, self.log(), re.MULTILINE),
                          f"a log line like {pattern}")

    def sessions(self, count):
        """Wait until `count` sessions have been logged, and return all of them as dicts."""
        def logged():
            lines = re.findall(r"\bsession (id=.*)\n", self.log())
            return lines if len(lines) >= count else None

        return [dict(field.split("=", 1) for field in shlex.split(line))
                for line in wait_until(logged, f"{count} session lines")]

    def reasons(self, count=1):
        return [session["reason"] for session in self.sessions(count)]

    def states(self):
        """Every line sent to the service manager so far."""
        return [line for _, line in self._notify.lines()]

    def notifier(self):
        """The id of the process that last notified, which a prefix that forks makes another."""
        return self._notify.lines()[-1][0]

    def wait_for_state(self, state):
        wait_until(lambda: self.poll() is not None or state in self.states(), state)
        assert state in self.states(), f"exit {self.returncode} before {state}:\n{self.log()}"

    def wait_until_ready(self):
        self.wait_for_state("READY=1")
        self._at_rest = {kind: len(self.descriptors(kind)) for kind in ("socket", "pipe")}

    def descriptors(self, kind=""):
        """Leaves out the socket that is open for a moment to carry each notification."""
        return [number for number in super().descriptors(kind) if self._is_lasting(number)]

    def socket_identities(self):
        """These change when a socket is replaced by another, even at the same descriptor."""
        found = set()
        for number in self.descriptors("socket"):
            with contextlib.suppress(FileNotFoundError):
                found.add(os.readlink(self.proc(f"fd/{number}")))
        return found

    def held(self, kind):
        """How many more descriptors of this kind are open than when the daemon became ready."""
        return len(self.descriptors(kind)) - self._at_rest[kind]

    def wait_until_holding(self, sockets):
        wait_until(lambda: self.held("socket") == sockets, f"{sockets} session sockets")

    def count(self, name):
        """How often a fault was injected or a call succeeded; the names are in tests/faults."""
        counts = struct.iter_unpack("24sQ", self._counts.read_bytes())
        return {key.rstrip(b"\0").decode(): value for key, value in counts}[name]

    @contextlib.contextmanager
    def stalling(self):
        """With the fault "stall", a lane that receives a datagram is stuck until this ends."""
        with self._counts.open() as counts:
            fcntl.flock(counts, fcntl.LOCK_EX)
            yield

    def begin_stop(self, number=signal.SIGTERM):
        self.send_signal(number)
        self.wait_for_state("STOPPING=1")

    def stop(self):
        self.terminate()
        self.expect_exit(self._expected_status)

    def expect_exit(self, status=0):
        self._expected_status = status
        assert self.exit_status() == status, self.log()
        assert not SANITIZER_REPORT.search(self.log()), self.log()

    def close(self):
        with contextlib.closing(self._notify):
            try:
                self.stop()
            finally:
                print(self.log()[-8000:])

    def _is_lasting(self, descriptor):
        try:
            protocol = os.getxattr(f"/proc/{self.pid}/fd/{descriptor}", "system.sockprotoname")
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return protocol != UNIX_DATAGRAM_PROTOCOL


class Launcher:
    """Starts daemons in one io model. After the test, each must stop cleanly."""

    def __init__(self, model, directory, kind=Daemon):
        self._kind = kind
        self.io = MODELS[model]
        self.faults = []
        self.daemons = []
        self._directory = directory
        self._cleanup = contextlib.ExitStack()

    def close(self):
        self._cleanup.close()

    def __call__(self, *endpoints, **options):
        """Start a daemon as `spawn` does, and wait until it is ready."""
        daemon = self.spawn(*endpoints, **options)
        daemon.wait_until_ready()
        return daemon

    def spawn(self, *endpoints, settings=None, arguments=None, net=None, faults=(), prefix=(),
              **options):
        """`settings` are top-level keys, `arguments` replace the file, `net` is where to run."""
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        defaults = {"io": self.io, "drain_timeout": "20ms", "log": {"sessions": True},
                    **(settings or {})}
        if arguments is None:
            write_config(directory / CONFIG_NAME, defaults, endpoints)
            arguments = ["-c", directory / CONFIG_NAME]
        daemon = self._kind(arguments, directory,
                            prefix=(*(net.command_prefix if net else ()), *prefix),
                            faults=[*self.faults, *faults], defaults=defaults, **options)
        self._cleanup.callback(daemon.close)
        self.daemons.append(daemon)
        return daemon
