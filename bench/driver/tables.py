# SPDX-License-Identifier: MIT
"""A run as text. The same Markdown serves the terminal, the report and the page."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Sequence

from .results import MODES, Document
from .rows import HEADLINES, MIB


def number(value: float | None) -> str:
    """Three significant digits, and all those before the point."""
    if value is None:
        return ""
    if value >= 99.95 or value == 0:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value >= 0.001 else f"{value:.4f}"


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """A heading that ends with a colon is that of a column of numbers."""
    if not lines:
        return ""
    right = [title.endswith(":") for title in header]
    cells = [[title.rstrip(":") for title in header], *lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * (width - r) + ":" * r for width, r in zip(widths, right)])
    return "\n".join(
        "| "
        + " | ".join(c.rjust(w) if r else c.ljust(w) for c, w, r in zip(line, widths, right))
        + " |"
        for line in cells
    )


def paragraph(text: str) -> str:
    return textwrap.fill(text, 105, break_on_hyphens=False, break_long_words=False)


def goal(entry: Document) -> str:
    if entry["at_most"] is not None:
        return f"≤ {entry['at_most']:g}"
    return f"≥ {entry['at_least']:g}" if entry["at_least"] is not None else ""


def verdict(entry: Document) -> str:
    return "**missed**" if entry["verdict"] == "missed" else entry["verdict"] or ""


def machine(run: Document) -> str:
    m = run["machine"]
    return paragraph(
        f"Measured on a {'virtual ' * m['virtual']}machine with {m['cores']} cores ({m['cpu']}, "
        f"{m['architecture']}), {m['memory_gib']:g} GiB, {m['page_size'] // 1024} KiB pages, "
        f"{m['system']}, Linux {m['kernel']} and Python {m['python']}. Transparent huge pages were "
        f"set to `{m['huge_pages_private']}` for private memory and `{m['huge_pages_shared']}` for "
        f"shared. Just before the run, the cores were {m['busy']:.0%} busy."
    )


def is_of_channels(run: Document, comparison: Document) -> bool:
    return bool(run["rows"][comparison["row"]]["group"] == "frames")


def channels(run: Document) -> str:
    """Each in the mode that its target names. A rate is shown as the mean time of a frame."""
    lines = []
    for entry in run["comparisons"]:
        if not is_of_channels(run, entry):
            continue
        mode, is_rate = entry["mode"], entry["figure"] == "rate"
        line = []
        for name in entry["row"], entry["baseline"]:
            row = run["rows"].get(name, {"title": f"`{name}`"})
            timing = row.get(mode)
            time = timing and (1e6 / timing["rate"] if is_rate else timing["median"])
            line += [row["title"], number(time)]
        line[0] += ", on one core" * (mode == "pinned")
        figure = "rate" if is_rate else "time"
        lines.append([*line, figure, number(entry["judged"]), goal(entry), verdict(entry)])
    for a in run["amounts"]:
        if a["name"] == "idle-channel":
            lines.append([f"{a['title']}: {a['value']}", *[""] * 5, goal(a), verdict(a)])
    return table(["Work", "µs:", "Beside", "µs:", "Ratio of", "Ratio:", "Target", "Verdict"], lines)


def ratios(run: Document, with_targets: bool) -> str:
    lines = []
    for entry in run["comparisons"]:
        if is_of_channels(run, entry):
            continue
        if bool(entry["verdict"]) != with_targets or not (
            with_targets or any(map(entry.get, MODES))
        ):
            continue
        figure = "speed" if entry["faster"] else entry["figure"]
        line = [f"`{entry['row']}`", f"`{entry['baseline']}`", figure]
        line += [number(entry[mode]) for mode in MODES]
        if with_targets:
            line[0] += f": {run['rows'][entry['row']]['title']}"
            line += [goal(entry), verdict(entry)]
        lines.append(line)
    header = ["Row", "Against", "Ratio of", "Pinned:", "Unpinned:"]
    return table(header + ["Target", "Verdict"] * with_targets, lines)


def amounts(run: Document) -> str:
    lines = [
        [
            f"`{a['name']}`: {a['title']}",
            f"{number(a['value']) if a['unit'] else a['value']} {a['unit']}".strip(),
            goal(a),
            verdict(a),
        ]
        for a in run["amounts"]
    ]
    return table(["Row", "Measured:", "Target", "Verdict"], lines)


def times(run: Document, groups: Sequence[str], figures: Sequence[str], unit: int = 1) -> str:
    titles = {"cpu": "CPU", "rate": "per second"}
    rows = {name: row for name, row in run["rows"].items() if row["group"] in groups}
    modes = [mode for mode in MODES if any(mode in row for row in rows.values())]
    header = [f"Row, in {'ms' if unit == 1000 else 'µs'}"]
    for mode in modes:
        header += [f"{mode.capitalize()} median:", *(f"{titles.get(f, f)}:" for f in figures)]
    lines = [
        [f"`{name}`: {row['title']}"]
        + [
            number(row[m][f] / unit) if m in row else ""
            for m in modes
            for f in ("median", *figures)
        ]
        for name, row in rows.items()
        if not row["missing"]
    ]
    return table(header, lines)


def missing(run: Document) -> str:
    names = defaultdict(list)
    for name, row in run["rows"].items():
        if row["missing"]:
            names[row["missing"]].append(f"`{name}`")
    return "\n\n".join(
        paragraph(f"Not measured: {', '.join(rows)}, because {why}.") for why, rows in names.items()
    )


def headline(run: Document) -> str:
    """Unpinned, as programs run."""
    lines = []
    for names in HEADLINES:
        rows = [run["rows"].get(name, {}) for name in names]
        if all("unpinned" in row for row in rows):
            figure = "p99" if rows[0]["group"] == "neighbours" else "median"
            titles = [rows[0]["title"] + ", p99" * (figure == "p99"), rows[1]["title"]]
            times = [number(row["unpinned"][figure]) for row in rows]
            lines.append([titles[0], times[0], titles[1], times[1]])
    return table(["Work", "µs:", "Beside", "µs:"], lines)


def missed(run: Document) -> str:
    entries = [
        f"`{entry['row']}` is {number(entry['judged'])} times `{entry['baseline']}` ({goal(entry)})"
        for entry in run["comparisons"]
        if entry["verdict"] == "missed" and not is_of_channels(run, entry)
    ] + [
        f"`{amount['name']}` is {number(amount['value'])} {amount['unit']} ({goal(amount)})"
        for amount in run["amounts"]
        if amount["verdict"] == "missed"
    ]
    return paragraph(f"Targets that are missed: {'; '.join(entries)}.") if entries else ""


def flagged(value: float, outcome: str | None) -> str:
    return number(value) + ", **missed**" * (outcome == "missed")


def model(lines: list[Document]) -> str:
    def amount(line: Document, side: str) -> str:
        scale, unit = (1 / MIB, "MiB") if line["row"] == "memory" else (1000, "ms")
        return f"{number(line[side] * scale)} {unit}"

    cells = [
        [
            line["work"],
            number(line["size"] / MIB),
            amount(line, "ours"),
            line["against"],
            amount(line, "theirs"),
            number(line["ratio"]),
            goal(line),
            verdict(line),
        ]
        for line in lines
    ]
    header = ["Work", "MiB:", "shmd:", "Against", "That:", "Ratio:", "Target:", "Verdict"]
    return table(header, cells)


def parking(lines: list[Document]) -> str:
    cells = [
        [
            line["work"],
            line["simulator"],
            number(line["size"] / MIB),
            number(line["ours"]),
            number(line["by_hand"]),
            flagged(line["ratio"], line["verdict"]),
            number(line["p99"]),
            flagged(line["p99_ratio"], line["p99_verdict"]),
        ]
        for line in lines
    ]
    header = ["Work", "Simulator", "MiB:", "ms:", "By hand, ms:", "Ratio:", "p99, µs:", "Ratio:"]
    return table(header, cells)


def restart(lines: list[Document]) -> str:
    cells = [
        [
            line["state"],
            flagged(line["median"], line["verdict"]),
            number(line["worst"]),
            number(line["state_size"] / MIB),
        ]
        for line in lines
    ]
    return table(["State", "Median, ms:", "Worst, ms:", "Saved state, MiB:"], cells)


def guards(lines: list[Document]) -> str:
    cells = [
        [
            f"{line['size']:,}",
            line["kind"],
            number(line["usec"]),
            flagged(line["time_ratio"], line["time_verdict"]) * (line["kind"] != "plain"),
            f"{line['bytes']:,.0f}",
            flagged(line["bytes_ratio"], line["bytes_verdict"]) * (line["kind"] != "plain"),
        ]
        for line in lines
    ]
    return table(["Size:", "Kind", "µs:", "Ratio:", "Bytes:", "Ratio:"], cells)


def sections(run: Document) -> dict[str, str]:
    """By the names of their marks. Those that the run lacks are left out."""
    parts = {
        "machine": [machine(run)] if run["rows"] else [],
        "headline": [headline(run), missed(run)],
        "times": [times(run, ["calls", "sharing", "batches", "python"], ["p99", "cpu"])],
        "load": [times(run, ["load"], ["p99", "cpu", "rate"])],
        "frames": [times(run, ["frames"], ["p99", "cpu", "rate"])],
        "channels": [channels(run)],
        "neighbours": [times(run, ["neighbours"], ["p99", "worst"])],
        "large": [times(run, ["large"], ["worst", "cpu"], 1000)],
        "others": [ratios(run, with_targets=False)],
        "targets": [ratios(run, with_targets=True), amounts(run), missing(run)],
    }
    for function in model, parking, restart, guards:
        parts[function.__name__] = [function(run["programs"].get(function.__name__, []))]
    joined = {name: "\n\n".join(filter(None, texts)) for name, texts in parts.items()}
    return {name: text for name, text in joined.items() if text}
