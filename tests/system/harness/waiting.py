"""Waiting for events. Deadlines are generous, since only a failing test ever reaches one."""

import time

TIMEOUT_S = 30


def wait_until(condition, what):
    """Return the first true value of condition()."""
    deadline = time.monotonic() + TIMEOUT_S
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return value


def ticks(duration_s, interval_s=0.05):
    """Pace a loop, for tests in which the passing of time is the subject."""
    end = time.monotonic() + duration_s
    while time.monotonic() < end:
        yield
        time.sleep(interval_s)


class Stopwatch:
    """Start it before the event that arms a timer, and it gives a safe lower bound."""

    CLOCK_SLACK_S = 0.05

    def __init__(self):
        self._start = time.monotonic()

    def elapsed(self):
        return time.monotonic() - self._start

    def reached(self, seconds):
        return self.elapsed() >= seconds - self.CLOCK_SLACK_S
