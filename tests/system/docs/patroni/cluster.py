"""etcd, Patroni and PostgreSQL from Debian's packages, inside a private network namespace."""

import contextlib
import http.client
import json
import subprocess
import time
from pathlib import Path

API_PORT = 8008
PATIENCE_S = 120

# PostgreSQL refuses to run as root, which the test is inside its namespace. A node's other
# namespaces take all its processes and shared memory with them when it is killed.
AS_A_MACHINE = ("unshare", "--map-user=65534", "--map-group=65534", "--ipc", "--pid",
                "--mount-proc", "--kill-child")


def wait_for(condition, what):
    """Like the harness's wait_until, at the pace of a cluster."""
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)


def patroni_settings(address, directory):
    host, port = address
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/postgres"),
                   key=lambda path: int(path.parts[-3])).parent
    return {
        "scope": "test",
        "name": host,
        "etcd3": {"host": "127.0.0.1:2379"},
        "restapi": {"listen": f"{host}:{API_PORT}", "connect_address": f"{host}:{API_PORT}"},
        "watchdog": {"mode": "off"},
        "bootstrap": {
            "dcs": {"ttl": 20, "loop_wait": 1, "retry_timeout": 9},
            "initdb": ["no-sync", {"locale": "C"}],
        },
        "postgresql": {
            "listen": f"{host}:{port}",
            "connect_address": f"{host}:{port}",
            "bin_dir": str(programs),
            "data_dir": str(directory / host),
            "pgpass": str(directory / f"{host}.pgpass"),
            "authentication": {"superuser": {"username": "postgres"},
                               "replication": {"username": "replicator"}},
            "pg_hba": ["host all all all trust", "host replication all all trust"],
            "basebackup": ["no-sync", {"checkpoint": "fast"}],
            "parameters": {"unix_socket_directories": "", "fsync": "off",
                           "dynamic_shared_memory_type": "sysv"},
        },
    }


class Cluster:
    """A node is named by its host. Everything that is started here ends with `cleanup`."""

    def __init__(self, net, addresses, directory, cleanup):
        self._net, self._directory, self._cleanup = net, directory, cleanup
        self._nodes = {}
        self.spawn("etcd", "etcd", "--data-dir", directory / "etcd",
                   "--listen-client-urls", "http://127.0.0.1:2379",
                   "--advertise-client-urls", "http://127.0.0.1:2379")
        for address, role in zip(addresses, ["primary", "replica"], strict=True):
            host = address[0]
            path = directory / f"{host}.yml"
            path.write_text(json.dumps(patroni_settings(address, directory)))
            self._nodes[host] = self.spawn(host, *AS_A_MACHINE, "/usr/bin/patroni", path)
            self.wait_for_role(host, role)

    def spawn(self, name, *command):
        """Starts a program in the namespace. Its output is printed at the end, for a failure."""
        path = self._directory / f"{name}.log"
        with path.open("w") as log:
            process = subprocess.Popen([*self._net.command_prefix, *command], cwd=self._directory,
                                       stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self._cleanup.callback(lambda: print(f"--- {name}\n{path.read_text()[-4000:]}"))
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        return process

    def wait_for_role(self, host, role):
        def has_role():
            with contextlib.suppress(ConnectionError):
                return self._ask(host, "GET", f"/{role}")[0] == 200

        wait_for(has_role, f"{host} to be a {role}")

    def wait_until_streaming(self, primary):
        def is_streaming():
            replicas = json.loads(self._ask(primary, "GET", "/patroni")[1]).get("replication", [])
            members = json.loads(self._ask(primary, "GET", "/cluster")[1])["members"]
            return ([replica["state"] for replica in replicas] == ["streaming"] and
                    all(member["state"] in ("running", "streaming") for member in members))

        wait_for(is_streaming, f"the replica of {primary}")

    def switch_over(self, primary, replica):
        status, text = self._ask(primary, "POST", "/switchover",
                                 json.dumps({"leader": primary, "candidate": replica}))
        assert status == 200, text

    def kill(self, host):
        self._nodes[host].kill()

    def _ask(self, host, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(host, API_PORT)) as connection:
            connection.sock = self._net.connect((host, API_PORT))
            connection.request(method, path, body)
            response = connection.getresponse()
            return response.status, response.read()
