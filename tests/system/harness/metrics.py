"""Reading Prometheus text, and fetching it over HTTP."""

import http.client
import json
import re

SAMPLE = re.compile(r"arknetd_(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\["\\n])*)"(?:,|$)')


class Metrics:
    """Names are given without "arknetd_". Labels that are left out match any value."""

    def __init__(self, text):
        self.text = text
        self._samples = {}
        for line in text.removesuffix("\n").split("\n"):
            if not line.startswith("#"):
                self._add(line)

    def __call__(self, name, **labels):
        """The sum of the samples that match, of which there must be one at least."""
        values = [value for _, value in self._select(name, labels)]
        assert values, f"no sample {name} {labels} in:\n{self.text}"
        return sum(values)

    def by(self, label, name, **labels):
        """The sums for each value of one label."""
        values = [found[label] for found, _ in self._select(name, labels)]
        return {value: self(name, **labels, **{label: value}) for value in values}

    def _select(self, name, labels):
        return [(dict(found), value) for found, value in self._samples.get(name, {}).items()
                if found >= labels.items()]

    def _add(self, line):
        sample = SAMPLE.fullmatch(line)
        assert sample and not LABEL.sub("", sample[2] or ""), f"malformed: {line}"
        labels = frozenset((key, json.loads(f'"{value}"'))
                           for key, value in LABEL.findall(sample[2] or ""))
        family = self._samples.setdefault(sample[1], {})
        assert labels not in family, f"repeated: {line}"
        family[labels] = float(sample[3])


def fetch(sock, path, method="GET"):
    """One HTTP exchange on a connection, which it closes. The response has the body in `text`."""
    with sock:
        sock.sendall(f"{method} {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        with http.client.HTTPResponse(sock, method=method) as response:
            response.begin()
            response.text = response.read().decode()
    return response
