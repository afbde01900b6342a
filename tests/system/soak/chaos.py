"""The test's side of tests/faults/chaos.c."""

import collections
import os
import struct
from pathlib import Path

FAULTS = ("interrupt", "again", "short", "accept", "pipe", "memory", "socket", "watch", "send")
BOARD = struct.Struct(f"5Q{len(FAULTS)}Q")
ODDS, ODDS_OFFSET = struct.Struct("3Q"), 8


class Chaos:
    """A daemon started with `environment` has both fault libraries."""

    def __init__(self, directory, seed):
        self._board = directory / "chaos"
        self._board.write_bytes(struct.pack("Q", seed).ljust(BOARD.size, b"\0"))
        built = Path(os.environ["ARKNET_BUILD"], "tests/faults").resolve()
        self.environment = {"LD_PRELOAD": f"{built}/libchaos.so:{built}/libfaults.so",
                            "ARKNET_CHAOS": self._board}

    def set_odds(self, mild=0, harsh=0, faults=FAULTS):
        """One call in so many is struck, or none for 0."""
        spared = sum(1 << bit for bit, fault in enumerate(FAULTS) if fault not in faults)
        with self._board.open("r+b") as board:
            os.pwrite(board.fileno(), ODDS.pack(mild, harsh, spared), ODDS_OFFSET)

    def struck(self):
        counts = BOARD.unpack(self._board.read_bytes())[-len(FAULTS):]
        return collections.Counter(dict(zip(FAULTS, counts)))
