"""Checks that the folders of src/ depend one way. The arguments are the files to check."""

import re
import sys
from pathlib import PurePath

# A folder may include itself and the folders before it.
LAYERS = [
    "base", "runtime", "net", "net/dns", "net/udp", "net/tls", "net/quic", "offload",
    "config/routing", "config", "config/reader", "config/syntax", "config/tls", "config/validate",
    "config/sections", "config/load",
    "upstream", "upstream/check", "upstream/monitor",
    "server/stats", "server/limits", "server",
    "session", "session/tcp", "session/udp",
    "upgrade", "admin", "admin/control", "daemon", "ctl", "bench",
]

# Folders that stand side by side: the first, with its subfolders, may not include the second.
APART = [("config", "runtime"), ("config", "net"), ("session/udp", "session/tcp")]

INCLUDE = re.compile(r'#\s*include\s*"([^"]*)"')


def objection(path: PurePath, header: PurePath) -> str:
    """Why the file may not include the header, or nothing. Both are relative to src/."""
    folder, other = str(path.parent), str(header.parent)
    if other not in LAYERS:
        return "name the header by its path under src/"
    if LAYERS.index(other) > LAYERS.index(folder):
        return f"src/{other} comes after src/{folder}"
    if any(path.is_relative_to(a) and header.is_relative_to(b) for a, b in APART):
        return f"src/{folder} must know nothing of src/{other}"
    if header.name == "internal.h" and other != folder:
        return f"it is private to src/{other}"
    return ""


def findings(name: str) -> list[str]:
    path = PurePath(name).relative_to("src")
    if str(path.parent) not in LAYERS:
        return [f"{name}: its folder has no place in the LAYERS of {sys.argv[0]}"]
    with open(name, encoding="utf-8") as lines:
        return [f'{name}:{number}: may not include "{found[1]}": {why}'
                for number, line in enumerate(lines, 1)
                if (found := INCLUDE.match(line)) and (why := objection(path, PurePath(found[1])))]


if __name__ == "__main__":
    sys.exit("\n".join(finding for name in sys.argv[1:] for finding in findings(name)) or None)
