"""Usage: writer.py PORT...

Writes steadily through each of these local ports, and connects again after any error. Prints a
line of JSON for each event: the time, the port, the kind, and the node or the error.
"""

import contextlib
import json
import os
import sys
import threading
import time

import psycopg2

PAUSE_S = 0.05


def report(port, kind, detail):
    os.write(1, json.dumps([time.monotonic(), port, kind, detail]).encode() + b"\n")


def write_until_error(port, connection):
    connection.autocommit = True
    cursor = connection.cursor()
    cursor.execute("SELECT pg_is_in_recovery(), host(inet_server_addr())")
    is_replica, node = cursor.fetchone()
    report(port, "replica" if is_replica else "primary", node)
    cursor.execute(f"CREATE TABLE IF NOT EXISTS writes_{port} (at timestamptz)")
    while True:
        cursor.execute(f"INSERT INTO writes_{port} VALUES (now())")
        report(port, "commit", node)
        time.sleep(PAUSE_S)


def write(port):
    while True:
        failure = "no connection"
        try:
            with contextlib.closing(psycopg2.connect(host="127.0.0.1", port=port, user="postgres",
                                                     sslmode="disable",
                                                     gssencmode="disable")) as connection:
                failure = "session ended"
                write_until_error(port, connection)
        except psycopg2.Error as error:
            # PostgreSQL itself turns clients away while it shuts down or starts.
            is_from_server = failure == "no connection" and "FATAL" in str(error)
            report(port, "server not ready" if is_from_server else failure, str(error))
        time.sleep(PAUSE_S)


for argument in sys.argv[1:]:
    threading.Thread(target=write, args=[int(argument)]).start()
