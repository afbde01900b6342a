"""`transparent` under the real unit, with the installed examples, between two other machines."""

import contextlib
import re

from harness.gateway import (CLIENTS, FAMILIES, GATEWAY, UPSTREAMS, Conversation, host, link,
                             open_server, run, run_routing_unit)
from harness.network import PrivateNetwork
from service import ECHO

EXAMPLES = "/usr/share/doc/arknetd/examples"
CAP_NET_BIND_SERVICE, CAP_NET_RAW = 1 << 10, 1 << 13
ENDPOINT = ('listen = "*:25"; protocol = "both"; forward = ["10.77.2.10:25", "[fd77:2::10]:25"]; '
            'transparent = true; source_interface = "back";')


def test_transparent_needs_the_drop_in_and_lasts_through_an_upgrade(service, container, tmp_path):
    service.configure(ECHO, ENDPOINT)
    for command in "reload", "upgrade":
        assert "drop-in transparent.conf" in container.run("arknetctl", command, status=1)
    service.systemctl("restart", status=1)
    assert "drop-in transparent.conf" in service.journal()

    instructions = re.findall(r"(?m)^#   (.*)",
                              container.path(f"{EXAMPLES}/transparent.conf").read_text())
    container.run("sh", "-ec", "\n".join([f"cd {EXAMPLES}", *instructions]))

    with contextlib.ExitStack() as cleanup:
        clients, upstreams = (
            cleanup.enter_context(contextlib.closing(PrivateNetwork(None, tmp_path)))
            for _ in range(2))
        for machine, network, name in (clients, CLIENTS, "front"), (upstreams, UPSTREAMS, "back"):
            link(container, machine, network, name)
            cleanup.callback(run, container, "ip", "link", "delete", name)
        # The container has neither ip nor nft, so this machine's carry out the unit's commands.
        run_routing_unit(container, container.path(EXAMPLES))
        cleanup.callback(run_routing_unit, container, container.path(EXAMPLES), "ExecStopPost")

        servers = {(protocol, family): open_server(upstreams, protocol,
                                                   (host(family, UPSTREAMS, 10), 25))
                   for protocol in ("tcp", "udp") for family in FAMILIES}
        conversations = []
        for number in 10, 11:
            for (protocol, family), server in servers.items():
                source = host(family, CLIENTS, number)
                client = clients.client(protocol, (host(family, CLIENTS, GATEWAY), 25), source)
                conversations.append(Conversation(client, upstreams, server))
                assert conversations[-1].seen == source
            pid = service.show("MainPID")
            container.run("arknetctl", "upgrade")
            assert service.show("MainPID") != pid
            for conversation in conversations:
                conversation.go_on()

    status = container.path(f"/proc/{service.show('MainPID')}/status").read_text()
    assert int(re.search(r"CapEff:\s+(\w+)", status)[1], 16) == CAP_NET_BIND_SERVICE | CAP_NET_RAW
