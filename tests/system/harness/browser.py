"""Headless Chromium in a private network, driven by the DevTools protocol over two pipes."""

import itertools
import json
import os
import select
import shlex
import subprocess

from .process import Process
from .waiting import TIMEOUT_S, wait_until

# Its sandbox does not start for the root of a user namespace.
COMMAND = ("chromium --headless --no-sandbox --no-zygote --disable-gpu --disable-dev-shm-usage "
           "--disable-background-networking --no-proxy-server --remote-debugging-pipe")


class Browser:
    def __init__(self, private_net, directory):
        self.events = []
        self._ids = itertools.count(1)
        self._unread = b""
        self._session = {}
        profile = shlex.quote(str(directory))
        self._process = Process(
            [*private_net.command_prefix, "sh", "-c",
             f"exec {COMMAND} --user-data-dir={profile} 3<&0 4>&1 </dev/null >&2"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0,
            env={**os.environ, "HOME": str(directory)})
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")

    def close(self):
        self._session = {}
        self._send("Browser.close", {})
        self._process.communicate(timeout=TIMEOUT_S)

    def call(self, method, **parameters):
        number = self._send(method, parameters)
        while (message := self._receive()).get("id") != number:
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def open(self, url, width=1200, height=900):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=url)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        """Of the elements that are shown."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})]"
                             ".filter(each => each.checkVisibility()).map(each => each.innerText)")

    def wait_for(self, selector, text):
        wait_until(lambda: any(text in each for each in self.texts(selector)),
                   f"{text} in {selector}")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, selector, text):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.call("Input.insertText", text=text)

    def seen(self, event):
        return [each["params"] for each in self.events if each.get("method") == event]

    def _send(self, method, parameters):
        message = {"id": next(self._ids), "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        return message["id"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 3 * TIMEOUT_S)[0]
            more = self._process.stdout.read(1 << 20)
            assert more, "the browser has exited"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)
