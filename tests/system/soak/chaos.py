"""The test's side of tests/faults/chaos.c."""

import collections
import os
import struct
from pathlib import Path

FAULTS = ("interrupt", "again", "short", "accept", "pipe", "memory", "socket", "watch", "send")
SHARED_STATE = struct.Struct(f"5Q{len(FAULTS)}Q")
ODDS, ODDS_OFFSET = struct.Struct("3Q"), 8


class Chaos:
    """A daemon started with `environment` has both fault libraries."""

    def __init__(self, directory, seed):
        self._path = directory / "chaos"
        self._path.write_bytes(struct.pack("Q", seed).ljust(SHARED_STATE.size, b"\0"))
        built = Path(os.environ["ARKNET_BUILD"], "tests/faults").resolve()
        self.environment = {"LD_PRELOAD": f"{built}/libchaos.so:{built}/libfaults.so",
                            "ARKNET_CHAOS": self._path}

    def set_odds(self, mild=0, harsh=0, faults=FAULTS):
        """One call in so many gets a fault, or none for 0."""
        spared = sum(1 << bit for bit, fault in enumerate(FAULTS) if fault not in faults)
        with self._path.open("r+b") as file:
            os.pwrite(file.fileno(), ODDS.pack(mild, harsh, spared), ODDS_OFFSET)

    def injected(self):
        counts = SHARED_STATE.unpack(self._path.read_bytes())[-len(FAULTS):]
        return collections.Counter(dict(zip(FAULTS, counts)))
