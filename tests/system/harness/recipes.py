"""Runs the configurations of the guides, in a namespace that has their addresses."""

import re

from .manuals import source


def recipe(page, heading, language="libconfig"):
    """The first block in that language under a heading."""
    section = re.search(rf"(?ms)^###? {heading}\n(.*?)(?=^##|\Z)", source(f"docs/{page}"))[1]
    return re.search(rf"(?ms)^```{language}\n(.*?)^```$", section)[1]


def claim_addresses(private_net, text):
    """Gives the namespace every IPv4 host of a recipe. Returns those of `forward`, with ports."""
    private_net.ip(*(f"address add {host}/32 dev lo"
                     for host in set(re.findall(r"\d+(?:\.\d+){3}", text))))
    upstreams = re.search(r"forward = \[(.*?)\]", text)[1]
    return [(host, int(port)) for host, port in re.findall(r"([\d.]+):(\d+)", upstreams)]


def listen_address(text):
    host, port = re.search(r'listen = "(.*?):(\d+)"', text).groups()
    return host.replace("*", "127.0.0.1"), int(port)


def serve(launcher, private_net, directory, text):
    path = directory / "recipe.conf"
    path.write_text(text)
    return launcher(arguments=["-c", path], net=private_net)


def endpoint(daemon):
    """The status of a recipe's only endpoint."""
    [only] = daemon.control.endpoints().values()
    return only
