"""Tables, the chart, and putting them into a page."""

import html
import math
import re


def table(heads, rows):
    return "\n".join(f"| {' | '.join(map(str, cells))} |"
                     for cells in [heads, ["---"] * len(heads), *rows])


def fill(path, sections):
    """Replace what stands between <!-- NAME --> and <!-- end --> for each of these sections."""
    path.write_text(re.sub(
        r"<!-- (?!end)(\S+) -->\n.*?<!-- end -->",
        lambda found: (f"<!-- {found[1]} -->\n{sections[found[1]]}\n<!-- end -->"
                       if found[1] in sections else found[0]),
        path.read_text(), flags=re.DOTALL))


def chart(outcomes):
    """A bar for each race, from the fastest peer's rate to arknetd's, on a logarithmic scale."""
    left, step = 290, 34
    highest = max(2, *(outcome.ratios[outcome.best].high for outcome in outcomes))
    height = 60 + step * len(outcomes)

    def x(ratio):
        return left + 400 * math.log(ratio, highest)

    def text(at, y, words, anchor="start"):
        return f'<text x="{at:.0f}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'

    parts = [f'<rect width="860" height="{height}" fill="white"/>',
             text(left, 20, "arknetd's rate, where the fastest peer's is 1")]
    for ratio in (2 ** power for power in range(int(math.log2(highest)) + 1)):
        parts += [f'<path d="M{x(ratio):.0f} 30V{height - 26}" stroke="#bbb"/>',
                  text(x(ratio), height - 10, str(ratio), "middle")]
    for number, outcome in enumerate(outcomes):
        ratio, y = outcome.ratios[outcome.best], 50 + step * number
        begin, end = sorted([x(1), x(ratio.median)])
        parts += [text(left - 50, y + 5, outcome.title, "end"),
                  f'<path d="M{begin:.0f} {y}H{end:.0f}" stroke="#2b6cb0" stroke-width="20"/>',
                  f'<path d="M{x(ratio.low):.0f} {y}H{x(ratio.high):.0f}" stroke="black"/>',
                  text(max(end, x(ratio.high)) + 8, y + 5, f"{ratio.median:.2f} x {outcome.best}")]
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}" '
                      'font-family="sans-serif" font-size="14">', *parts, "</svg>\n"])
