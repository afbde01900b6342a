"""Run inside a network namespace: makes sockets there and passes them out over stdin."""

import socket

with socket.socket(fileno=0) as channel:
    channel.send(b"ready")
    while request := channel.recv(3):
        with socket.socket(*request) as made:
            socket.send_fds(channel, [b"socket"], [made.fileno()])
        channel.send(b"closed")
