"""What lanes cost where they have no core each, and where they have little to do."""

from load import Ratio, cpu, race, running
from page import table
from subjects import Arknetd, Nginx, Release, release_name


class WithoutSpares(Arknetd):
    """With so few descriptors it reuses no socket, just as with an upstream on another machine."""

    def command(self, file):
        return ["prlimit", "--nofile=500:500", *super().command(file)]


def against_nginx(arguments, subjects, effort):
    with running(*subjects, Nginx()) as started:
        rounds = race(arguments, started, effort)
    nginx = rounds.pop("nginx")
    return [(label, results, nginx) for label, results in rounds.items()]


def accepting(effort):
    io = 'model = "pool"; lanes = 3;'
    subjects = [Arknetd("arknetd, three lanes", io=io), Arknetd("arknetd, one session lane"),
                WithoutSpares("arknetd, three lanes, no spare sockets", io=io),
                WithoutSpares("arknetd, one session lane, no spare sockets"),
                Release(f"{release_name()}, three lanes", io=io)]
    return table(["Forwarder", "New connections vs nginx", "CPU per connection vs nginx"],
                 [[label, Ratio.of(ours, nginx), Ratio.of(ours, nginx, cpu)]
                  for label, ours, nginx in against_nginx("connect -c 32", subjects, effort)])


def light_load(effort):
    subjects = [Arknetd(), Arknetd("arknetd, `busy_poll = false`", io="busy_poll = false;"),
                Release(release_name())]
    return table(["Forwarder", "CPU per message vs nginx"],
                 [[label, Ratio.of(ours, nginx, cpu)] for label, ours, nginx
                  in against_nginx("tcp -c 20 -s 64 -r 5000", subjects, effort)])
