# SPDX-License-Identifier: MIT
"""Measures shmd beside a bare socket and its peers. bench/README.md says how."""

from __future__ import annotations

import argparse
import json
import os
import resource
import shlex
import signal
import sys
import textwrap
import time
from dataclasses import asdict, replace
from pathlib import Path

from . import chart, footprint, page, programs, results, tables
from .processes import Stage
from .results import MODES, Document
from .rows import COMPARISONS, QUICK, Scale, groups
from .timing import time_rows
from .tools import TOP, BenchError, Tools

STANDARD = [*groups(Scale()), *footprint.GROUPS]
SHORTHANDS = {
    "standard": STANDARD,
    "all": [*STANDARD, *programs.GROUPS],
    "channels": ["frames", "idle-channel"],
}
BUSY_MAX = 0.1  # of the cores' time, for figures that go on the page


def list_names() -> str:
    lines = {group: [row.name for row in rows] for group, rows in groups(Scale()).items()}
    lines["standard"] = ["(the default) those above, and:", *footprint.GROUPS]
    lines["all"] = ["the standard ones, and:", *programs.GROUPS]
    lines["channels"] = SHORTHANDS["channels"]
    return "names:\n" + "\n".join(
        textwrap.fill(
            " ".join(names),
            80,
            initial_indent=f"  {group:<12}",
            subsequent_indent=" " * 14,
            break_on_hyphens=False,
        )
        for group, names in lines.items()
    )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description=__doc__,
        epilog=list_names(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("tree", type=Path, help=argparse.SUPPRESS)
    add("names", nargs="*", metavar="NAME", help="rows or groups; they bring their baselines")
    add("--alone", action="store_true", help="leave the baselines out")
    add("--mode", choices=MODES, help="only on one core, or only on all")
    add("--rounds", type=int, metavar="N", help=f"turns for each row ({Scale.rounds})")
    add("--quick", action="store_true", help="at a tiny scale, only to see that it runs")
    add("--output", type=Path, metavar="FOLDER", help="for JSON, chart and page (TREE/bench)")
    add("--write-docs", action="store_true", help="put the page and the chart in docs/ too")
    add("--wrap-client", type=shlex.split, default=[], metavar="COMMAND", help="say, 'strace -c'")
    add("--wrap-daemon", type=shlex.split, default=[], metavar="COMMAND", help="for the front end")
    options = parser.parse_intermixed_args()

    options.output = (options.output or options.tree / "bench").resolve()
    options.names = {
        n for name in options.names or ["standard"] for n in SHORTHANDS.get(name, [name])
    }
    rows = {row.name for rows in groups(Scale()).values() for row in rows}
    for name in sorted(options.names - rows - {*SHORTHANDS["all"]}):
        parser.error(f'there is no row or group "{name}"; --help lists them')
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write_docs:
        if options.names - {*programs.GROUPS} not in (set(), {*STANDARD}):
            parser.error("--write-docs takes all of the standard groups, or none of them")
        for option in "alone", "mode", "rounds", "quick", "wrap_client", "wrap_daemon":
            if getattr(options, option):
                parser.error(f"the page's method has no --{option.replace('_', '-')}")
    return options


def busy_fraction(seconds: float) -> float:
    def ticks() -> tuple[int, int]:
        fields = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
        return sum(fields), fields[3] + fields[4]

    total, idle = ticks()
    time.sleep(seconds)
    total_now, idle_now = ticks()
    return 1 - (idle_now - idle) / max(total_now - total, 1)


def measure_times(options: argparse.Namespace, tools: Tools, scale: Scale) -> Document:
    everything = [(group, row) for group, rows in groups(scale).items() for row in rows]
    names = {r.name for g, r in everything if {g, r.name} & options.names}
    if not options.alone:
        names |= {comparison.baseline for comparison in COMPARISONS if comparison.row in names}
    chosen = [(group, row) for group, row in everything if row.name in names]
    document: Document = {
        row.name: {
            "title": row.title,
            "group": group,
            "system": row.work.system,
            "clients": row.clients,
        }
        for group, row in chosen
    }

    cores = os.sched_getaffinity(0)
    missing: dict[str, str] = {}
    # The kernel goes on freeing a heavy row's memory for a while, so each kind has a pass.
    passes = {"neighbours": "neighbours", "large": "large buffers"}
    for mode in [options.mode] if options.mode else MODES:
        os.sched_setaffinity(0, {max(cores)} if mode == "pinned" else cores)
        for title in ("calls", *passes.values()):
            rows = [
                row
                for group, row in chosen
                if passes.get(group, "calls") == title and row.only in (None, mode)
            ]
            if rows:
                print(f"Timing {title}, {mode}", file=sys.stderr)
                for name, timing in time_rows(tools, rows, scale, missing).items():
                    document[name][mode] = asdict(timing)
    os.sched_setaffinity(0, cores)
    for name, row in document.items():
        row["missing"] = missing.get(name)
    return document


def measure(options: argparse.Namespace) -> Document:
    scale = QUICK if options.quick else Scale()
    scale = replace(scale, rounds=options.rounds or scale.rounds)
    tools = Tools(options.tree, options.output / "built", options.wrap_client, options.wrap_daemon)
    busy = busy_fraction(0.05 if options.quick else 1)
    if options.write_docs and busy > BUSY_MAX:
        raise BenchError(f"the cores are {busy:.0%} busy, and the page is for an idle machine")

    rows = measure_times(options, tools, scale)
    amounts: list[Document] = []
    outputs = {}
    for name in SHORTHANDS["all"]:
        if name not in options.names or name in groups(scale):
            continue
        print(f"Measuring {name}", file=sys.stderr)
        if name in programs.GROUPS:
            outputs[name] = programs.GROUPS[name](tools, options.quick)
        else:
            with Stage(tools) as stage:
                amounts += map(results.judge, footprint.GROUPS[name](stage, scale))
    return {
        "quick": options.quick,
        "machine": results.machine() | {"busy": busy},
        "scale": asdict(scale),
        "rows": rows,
        "comparisons": results.comparisons(rows),
        "amounts": amounts,
        "programs": outputs,
    }


def report(options: argparse.Namespace, run: Document) -> None:
    sections = tables.sections(run)
    print("", *sections.values(), sep="\n\n")
    if options.quick:
        print("\nWith --quick, these figures mean nothing.")
    (options.output / "bench.json").write_text(json.dumps(run, indent=1, allow_nan=False) + "\n")
    (options.output / "report.md").write_text(page.report(sections), encoding="utf-8")

    old_page = (TOP / "docs/performance.md").read_text(encoding="utf-8")
    files = {"performance.md": page.fill(old_page, sections)}
    if run["rows"]:
        files["performance.svg"] = chart.draw(run)
    for folder in [options.output] + [TOP / "docs"] * options.write_docs:
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
    print(f"\nWrote bench.json, report.md, {', '.join(files)} in {options.output}", file=sys.stderr)


def main() -> None:
    options = parse_arguments()
    options.output.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    report(options, measure(options))


if __name__ == "__main__":
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
