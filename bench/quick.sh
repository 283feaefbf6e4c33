#!/bin/bash
# SPDX-License-Identifier: MIT
# That the benchmark runs, and that its JSON is sound. No figure is judged. SHMD_TEST_PEERS=1 demands
# the peers and the Python rows too, which take a while to build.

here=$(cd "$(dirname "$0")" && pwd)
tree=$PWD
# shellcheck source=tests/tools/tap.sh
. "$here/../tests/tools/tap.sh"

if ! command -v jq >/dev/null || ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 9))'; then
        echo "this needs jq and Python 3.9"
        exit 77
fi

bench() {
        PYTHONPATH=$here timeout 300 python3 -B -m driver "$tree" --output=out "$@"
}

holds() {
        jq -e "$1" out/bench.json >/dev/null || fail "this does not hold: $1"
}

# shellcheck disable=SC2016 # the variables are jq's
test_every_row_runs_and_verdicts_follow_from_the_figures() {
        local missing='["iceoryx", "plasma"]' n_targets=29 mark

        if [[ ${SHMD_TEST_PEERS-} == 1 ]]; then
                missing='[]' n_targets=30
                run 0 bench --quick
        else
                PLASMA_PREFIX=nowhere ICEORYX_PREFIX=nowhere run 0 bench --quick \
                        calls sharing batches load neighbours large memory idle mix \
                        polled apart trip-24m stream fan idle-channel
                assert_contains "$out" libarrow=11
                assert_contains "$out" libiceoryx-binding-c-dev
        fi

        # Huge pages depend on the kernel, a second user on root, and polling on a second core.
        (($(nproc) < 2)) || holds '.rows.polled.unpinned.rate > 0 and .rows.words.unpinned.rate > 0'
        ((EUID != 0)) || holds '.rows["beside-batchers"].missing | not'
        holds '[.rows[] | select(.missing and (.title | test("MADV_|busy|polling|bare shared|a core each") | not)).system]
                | unique == '"$missing"
        holds '[.rows[] | select(.missing | not) | .pinned // empty, .unpinned] | length > 40 and all(
                .samples > 0 and .median > 0 and .median <= .p99 and .p99 <= .worst and .rate > 0)'
        holds '.rows.alloc.pinned | .cpu_client > 0 and .cpu_server > 0 and .cpu > .cpu_server'
        holds '.rows.socket.pinned.cpu_server == 0'
        holds '.rows as $rows | [.comparisons[] | select(.pinned)] | length > 10 and all(
                ($rows[.row].pinned[.figure] / $rows[.baseline].pinned[.figure]) as $ratio
                | (if .faster then .pinned * $ratio else .pinned / $ratio end) - 1 | fabs < 1e-9)'
        holds '[.comparisons[], .amounts[] | select(.at_most or .at_least)] | length == '$n_targets' and all(
                (.judged // .value) as $x | .verdict == if $x == null then "not measured"
                elif $x > (.at_most // $x) or $x < (.at_least // $x) then "missed" else "met" end)'
        holds '.amounts | all((.name | test("^idle-")) or .value > 0)'

        for mark in targets times frames others load neighbours large; do
                assert_contains "$(grep -A2 "bench: $mark " out/report.md)" '| Row'
        done
        assert_contains "$(grep -A4 "bench: headline " out/performance.md)" '| warm allocation'
        assert_contains "$(grep -A12 "bench: channels " out/performance.md)" '| stream to four'
        python3 -c 'from xml.etree import ElementTree; ElementTree.parse("out/performance.svg")'
        grep -q 'warm allocation.*µs' out/performance.svg
}

test_a_row_brings_its_baseline() {
        run 0 bench --quick --mode=pinned first-import
        holds '.rows | keys == ["first-import", "socket-fd"] and all(has("unpinned") | not)'
}

test_freeing_lasts_until_the_keeper_has_done_it() {
        PYTHONPATH=$here run 0 python3 -B -c '
import os, pathlib, select, signal, sys
from driver import processes, rows, tools

with processes.Stage(tools.Tools(pathlib.Path(sys.argv[1]), pathlib.Path(), [], [])) as stage:
    server = stage.server("shmd")
    worker = stage.worker(rows.Work("shmd", "free", rows.QUICK.freed), server)
    worker.prepare()
    os.kill(server.pids[0], signal.SIGSTOP)
    worker.start(0)
    has_ended = select.select([worker.process.stdout], [], [], 0.3)[0]
    os.kill(server.pids[0], signal.SIGCONT)
    processes.finish([worker])
assert not has_ended' "$tree"
}

test_many_clients_and_neighbours_are_judged_only_both_ways() {
        PYTHONPATH=$here run 0 python3 -B -c '
from driver import results, rows

def verdict(kind, target, **figures):
    row = kind | {mode: {"p99": figure} for mode, figure in figures.items()}
    baseline = {mode: {"p99": 1} for mode in figures}
    return results.compare(rows.Comparison("a", "b", "p99", **target), {"a": row, "b": baseline})["verdict"]

for kind, target, bad in (({"clients": 16, "group": "load"}, {"at_least": 3}, 2),
                          ({"clients": 1, "group": "neighbours"}, {"at_most": 5}, 78)):
    for figures in {"unpinned": 3}, {"unpinned": bad}, {}:
        print(verdict(kind, target, pinned=4, **figures), end=",")'
        assert_equal "$out" "met,missed,not measured,met,missed,not measured,"
}

test_parking_has_a_row_for_each_way_and_simulator() {
        run 0 bench --quick parking
        holds '.programs.parking | length == 4 and all(.ratio > 0 and .p99_ratio > 0)'
        assert_contains "$(cat out/performance.md)" "| bringing back | CUDA"
}

test_programs_fill_their_own_tables_alone() {
        run 0 bench --quick guards restart
        holds '(.programs.guards | length == 9) and (.programs.restart | length == 3)'
        assert_contains "$out" "just allocated"
        assert_equal "$(sed '/bench: restart/q' out/performance.md)" \
                "$(sed '/bench: restart/q' "$here/../docs/performance.md")"
}

test_mistakes_are_refused() {
        run 2 bench alloc nonsense
        assert_contains "$err" 'no row or group "nonsense"'
        run 2 bench --rounds=0
        run 2 bench --write-docs --quick
        assert_contains "$err" "has no --quick"
        run 2 bench --write-docs alloc
        assert_contains "$err" "all of the standard groups"
}

test_a_failure_is_no_figure() {
        run 1 bench --quick --alone alloc --wrap-daemon=false
        assert_contains "$err" "does not start"
        run 1 bench --quick --alone alloc --wrap-client=false
        assert_contains "$err" "does not answer"
        [[ ! -e out/bench.json ]]
}

run_tests
