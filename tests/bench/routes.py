"""New connections that are routed by the server name in their ClientHello."""

from ipaddress import IPv4Address

from load import Ratio, cpu, race, running
from page import table
from races import Outcome, Race, headline_table
from subjects import SESSIONS_MOST, SIDE_UPSTREAM, UPSTREAM, Arknetd, Haproxy, Nginx, Release

NAME = "bench.test"
LOAD = f"connect -c 32 --hello {NAME}"
NAMES = [f"site{number}.test" for number in range(9)]
SELECTORS = {
    "server_name": lambda number: f"*.site{number}.test",
    "alpn": lambda number: f"p{number}",
    "client": lambda number: f"{IPv4Address('127.1.0.0') + 4 * number}/31",
    "starts_with": lambda number: f"p{number}",
}


class Routing:
    """The load gets past `count` - 1 routes with this selector, to one that has it too."""

    LAST = {"server_name": f'server_name = "{NAME}"', "alpn": 'detect = "tls"',
            "client": 'client = "127.0.0.0/24"', "starts_with": 'starts_with_hex = "1603"'}

    def __init__(self, selector="server_name", count=10, **options):
        super().__init__(**options)
        self._selector, self._count = selector, count

    def command(self, file):
        routes = "".join(f'{{ {self._selector} = "{SELECTORS[self._selector](number)}"; '
                         f'forward = "{SIDE_UPSTREAM}"; }},\n' for number in range(self._count - 1))
        return [self.program(), "-c", file(
            f'endpoints = ({{ listen = "{self.address}"; routes = ({routes}'
            f'{{ {self.LAST[self._selector]}; forward = "{UPSTREAM}"; }}); }});')]


class ArknetdRoutes(Routing, Arknetd):
    pass


class ReleaseRoutes(Routing, Release):
    pass


class HaproxyRoutes(Haproxy):
    def command(self, file):
        names = "".join(f"{name} side\n" for name in NAMES) + f"{NAME} main\n"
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
            frontend shared
                bind {self.address}
                tcp-request inspect-delay 10s
                tcp-request content accept if {{ req.ssl_hello_type 1 }}
                use_backend %[req.ssl_sni,lower,map({file(names, "map")})]
            backend side
                server upstream {SIDE_UPSTREAM}
            backend main
                server upstream {UPSTREAM}\n""")]


class NginxRoutes(Nginx):
    def stream(self):
        return f"""
            upstream side {{ server {SIDE_UPSTREAM}; }}
            upstream main {{ server {UPSTREAM}; }}
            map $ssl_preread_server_name $group {{
                {" ".join(f"{name} side;" for name in NAMES)} {NAME} main; }}
            server {{ listen {self.address}; ssl_preread on; proxy_pass $group; }}"""


def growth(selector, effort):
    with running(ArknetdRoutes(selector, label="few"),
                 ArknetdRoutes(selector, int(10000 * effort.scale), label="many")) as subjects:
        rounds = race(LOAD, subjects, effort, effort.rounds)
    return [f"`{selector}`", Ratio.of(rounds["many"], rounds["few"], cpu)]


def routes(effort):
    outcome = Outcome(Race("New connections, routed by name", LOAD, lambda: [
        ArknetdRoutes(), ReleaseRoutes(), NginxRoutes(), HaproxyRoutes(), HaproxyRoutes("tuned"),
        NginxRoutes()]), effort)
    scaling = table([f"{int(10000 * effort.scale):,} routes by", "CPU per connection vs 10 routes"],
                    [growth(selector, effort) for selector in SELECTORS])
    return f"{headline_table([outcome])}\n\n{scaling}"
