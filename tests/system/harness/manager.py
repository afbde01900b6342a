"""What systemd does for a service: taking its notifications and passing it sockets."""

import contextlib
import fcntl
import os
import socket
import struct
import threading

FIRST_PASSED = 3
CREDENTIALS = struct.Struct("iII")


class NotifySocket:
    """Emptied all the time, because a sender blocks once a few messages are queued."""

    def __init__(self, path):
        self.path = str(path)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(self.path)
        self._lines = []
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._reader = threading.Thread(target=self._keep_empty, daemon=True)
        self._reader.start()

    def close(self):
        self._closing.set()
        self._reader.join()
        self._socket.close()

    def lines(self):
        """Pairs of the sender's process id and a line."""
        with self._lock:
            with contextlib.suppress(BlockingIOError):
                while True:
                    text, control, *_ = self._socket.recvmsg(
                        4096, socket.CMSG_SPACE(CREDENTIALS.size))
                    pid, *_ = CREDENTIALS.unpack(control[0][2])
                    self._lines += [(pid, line) for line in text.decode().splitlines()]
            return list(self._lines)

    def _keep_empty(self):
        while not self._closing.wait(0.05):
            self.lines()


@contextlib.contextmanager
def passing(sockets):
    """For pairs of a name and a socket, gives a command prefix and the descriptors it needs."""
    if not sockets:
        yield (), ()
        return
    # Above their final places, so that moving one cannot overwrite another.
    copies = [fcntl.fcntl(sock, fcntl.F_DUPFD_CLOEXEC, FIRST_PASSED + len(sockets))
              for _, sock in sockets]
    moves = " ".join(f"{place}<&{copy}-" for place, copy in enumerate(copies, FIRST_PASSED))
    names = ":".join(name for name, _ in sockets)
    try:
        yield ("bash", "-c", f'exec env LISTEN_PID=$$ "$@" {moves}', "bash",
               f"LISTEN_FDS={len(sockets)}", f"LISTEN_FDNAMES={names}"), copies
    finally:
        for copy in copies:
            os.close(copy)
