"""The installed service, as an operator and its clients meet it."""

import contextlib
import json
import re
import shutil
import socket

from harness.waiting import wait_until

ECHO_PORT = 7007
CONF = "/etc/arknetd/arknetd.conf"
UNIT = "arknetd.service"
ECHO = 'name = "echo"; listen = "127.0.0.1:7007"; protocol = ["tcp", "udp"]; echo = true;'


class Service:
    def __init__(self, container):
        """Shows the journal from this moment on."""
        self.container = container
        self.conf = container.path(CONF)
        self._sockets = contextlib.ExitStack()
        container.run("journalctl", "--sync")
        self._cursor = json.loads(container.run("journalctl", "-n1", "-ojson"))["__CURSOR"]

    def close(self):
        """Leave the container as if the package had never been installed."""
        self._sockets.close()
        self.container.run("systemctl", "disable", "--now", "arknetd.socket", status=None)
        self.container.run("sh", "-c", "rm -rf /etc/systemd/system/arknetd.*")
        self.container.run("dpkg", "--purge", "arknetd")
        self.container.run("systemctl", "reset-failed")
        self.container.run("userdel", "arknetd", status=None)

    def systemctl(self, *arguments, **options):
        return self.container.run("systemctl", *arguments, UNIT, **options).strip()

    def show(self, name):
        return self.systemctl("show", "--value", f"--property={name}")

    def wait_for(self, name, text):
        wait_until(lambda: self.show(name).startswith(text), f"{name}={text}")

    def journal(self):
        self.container.run("journalctl", "--sync")
        return self.container.run("journalctl", f"--after-cursor={self._cursor}", "--output=cat")

    def status(self):
        return json.loads(self.container.run("arknetctl", "status", "--json"))

    def configure(self, *endpoints, settings=""):
        groups = ",\n".join(f"  {{ {endpoint} }}" for endpoint in endpoints)
        self.conf.write_text(f"{settings}\nendpoints = (\n{groups}\n);\n")

    def override(self, *settings):
        """As `systemctl edit` would, for the next start."""
        directory = self.container.path(f"/etc/systemd/system/{UNIT}.d")
        directory.mkdir()
        (directory / "override.conf").write_text("\n".join(["[Service]", *settings, ""]))
        self.container.run("systemctl", "daemon-reload")

    def use_example_socket(self):
        """Stop the service, and leave it to the example socket unit to start it."""
        example = self.container.path("/usr/share/doc/arknetd/examples/arknetd.socket")
        shutil.copy(example, self.container.path("/etc/systemd/system"))
        self.configure(re.search(r"\{ (.*systemd:.*) \}", example.read_text())[1])
        self.systemctl("stop")
        self.container.run("systemctl", "enable", "--now", "arknetd.socket")

    def connect(self, port=ECHO_PORT, kind=socket.SOCK_STREAM):
        sock = self._sockets.enter_context(self.container.socket(kind))
        sock.connect(("127.0.0.1", port))
        return sock

    def upstream(self):
        """Return a TCP listener, and its address for `forward`."""
        sock = self._sockets.enter_context(self.container.socket(socket.SOCK_STREAM))
        sock.bind(("127.0.0.1", 0))
        sock.listen()
        return sock, f"127.0.0.1:{sock.getsockname()[1]}"

    def accept(self, listener):
        sock = self._sockets.enter_context(listener.accept()[0])
        sock.settimeout(listener.gettimeout())
        return sock
