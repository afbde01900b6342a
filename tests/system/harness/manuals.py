"""Reads the lists in the manual pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
MANUALS = {path.stem: path for path in sorted(ROOT.glob("man/*.[158]"))}


def source(path):
    return (ROOT / path).read_text()


def section(manual, title):
    """The mdoc under a heading, up to the next."""
    return re.search(rf"(?ms)^\.S[hs] {title}\n(.*?)(?=^\.S[hs] |\Z)", source(MANUALS[manual]))[1]


def items(manual, title):
    """Pairs of tag and body. A tag is without its macro: `.It Li a , b` gives "a , b"."""
    return re.findall(r"(?ms)^\.It (?:[A-Z][a-z] )?([^\n]*)\n(.*?)(?=^\.It |\Z)",
                      section(manual, title))


def names(manual, title):
    """The first word of each comma-separated part of each tag, sorted."""
    return sorted(part.split()[0] for tag, _ in items(manual, title) for part in tag.split(" , "))
