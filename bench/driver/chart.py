# SPDX-License-Identifier: MIT
"""A run as SVG: panels of bars, each panel on a linear scale of its own that starts at zero."""

from __future__ import annotations

from html import escape

from .results import Document
from .tables import goal, number

# A panel's title, its figure, and its rows.
PANELS = [
    ("One call", "median", ["socket", "alloc", "import"]),
    ("A first import", "median", ["socket-fd", "first-import", "first-cycle"]),
    ("Allocating and releasing", "median", ["cycle", "plasma-cycle", "iceoryx-loan"]),
    ("Sharing", "median", ["share-4k", "plasma-4k", "share-1m", "plasma-1m", "iceoryx-trip"]),
    ("Many objects", "median", ["set", "plasma-get"]),
    ("From Python", "median", ["py-share", "mp-share"]),
    ("Many clients", "rate", ["clients", "plasma-clients"]),
]
# These stay apart for colour-blind readers too.
SHMD, FLOOR, PEER, INK, FAINT, MISSED = "#0072b2", "#9a9a9a", "#e69f00", "#222", "#666", "#b22222"
WIDTH, MARGIN, BARS_LEFT, BARS_WIDTH, LINE = 940, 20, 290, 310, 20


def text(x: float, y: float, content: str, colour: str = INK, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}"{more}>{content}</text>'


def box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y - 11:.0f}" width="{width:.1f}" height="13" fill="{colour}"/>'


def judgement(run: Document, name: str) -> str:
    for entry in run["comparisons"]:
        if entry["row"] == name and entry["verdict"] in ("met", "missed"):
            figure = "speed" if entry["faster"] else entry["figure"].replace("median", "time")
            words = f"{entry['judged']:.2f} \N{MULTIPLICATION SIGN} the {figure}"
            colour = MISSED if entry["verdict"] == "missed" else FAINT
            return (
                f'<tspan dx="10" fill="{colour}">'
                f"{words}; target {escape(goal(entry))} {entry['verdict']}</tspan>"
            )
    return ""


def panel(run: Document, y: int, title: str, figure: str, names: list[str]) -> list[str]:
    mode, unit, hint = "pinned", " µs", "median on one core, shorter is better"
    if figure == "rate":
        mode, unit, hint = "unpinned", "/s", "rate on all cores, longer is better"
    rows = {name: run["rows"][name] for name in names if name in run["rows"]}
    values = {name: row[mode][figure] for name, row in rows.items() if mode in row}
    if not rows:
        return []

    heading = (
        f'<tspan font-weight="bold">{title}</tspan><tspan dx="10" fill="{FAINT}">{hint}</tspan>'
    )
    lines = [text(MARGIN, y, heading)]
    for name, row in rows.items():
        y += LINE
        label = text(BARS_LEFT - 8, y, escape(row["title"].replace("`", "")), more=' class="end"')
        if name not in values:
            lines.append(label + text(BARS_LEFT, y, "not measured", FAINT))
            continue
        width = max(BARS_WIDTH * values[name] / max(values.values()), 1)
        colour = {"shmd": SHMD, "shmclient": SHMD, "bare": FLOOR}.get(row["system"], PEER)
        note = number(values[name]) + unit + judgement(run, name)
        lines.append(
            label + box(BARS_LEFT, y, width, colour) + text(BARS_LEFT + width + 6, y, note)
        )
    return lines


def draw(run: Document) -> str:
    y, parts = 28, []
    for x, name, colour in (0, "shmd", SHMD), (80, "bare socket", FLOOR), (200, "peers", PEER):
        parts.append(box(BARS_LEFT + x, y, 13, colour) + text(BARS_LEFT + x + 18, y, name))
    if run["quick"]:
        parts.append(text(MARGIN, y, "A quick run, which means nothing", MISSED))
    y += LINE
    for title, figure, names in PANELS:
        if lines := panel(run, y + 8, title, figure, names):
            parts += lines
            y += len(lines) * LINE + 12
    return "\n".join(
        [
            "<!-- SPDX-License-Identifier: MIT -->",
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y}" width="{WIDTH}" '
            f'height="{y}" font-family="sans-serif" font-size="12" role="img">',
            "<title>shmd beside a bare socket and its peers</title>",
            "<style>.end { text-anchor: end }</style>",
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
