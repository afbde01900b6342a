"""The counts of why sessions ended or were refused, and why datagrams were dropped."""

from .waiting import wait_until


def nonzero(counts):
    return {key: value for key, value in counts.items() if value}


def assert_reasons(daemon, endpoint, key, metric, wanted):
    """Both the status and the metrics come to show these counts, and no others."""
    def counted():
        return nonzero(daemon.control.endpoints()[endpoint][key])

    wait_until(lambda: sum(counted().values()) >= sum(wanted.values()), f"{key}: {wanted}")
    assert counted() == wanted, counted()
    assert nonzero(daemon.control.metrics().by("reason", metric, endpoint=endpoint)) == wanted


def assert_ended(daemon, endpoint, **wanted):
    assert_reasons(daemon, endpoint, "closed", "sessions_closed_total", wanted)


def assert_refused(daemon, endpoint, **wanted):
    assert_reasons(daemon, endpoint, "refused", "sessions_refused_total", wanted)


def assert_dropped(daemon, endpoint, **wanted):
    assert_reasons(daemon, endpoint, "dropped", "datagrams_dropped_total", wanted)
