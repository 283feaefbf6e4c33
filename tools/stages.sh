#!/bin/bash
# SPDX-License-Identifier: MIT
# stages.sh [STAGE...]: what "./run test" runs. A failure does not stop the other stages. The last
# line counts single tests, and one for each step that has none.
set -uo pipefail

top=$(cd "$(dirname "$0")/.." && pwd)
logs=$top/build/logs
jobs=${JOBS:-$(nproc)}
all_stages=(lint plain systemd python engines asan tsan compat kubernetes dist package arm)
n_passed=0 n_failed=0 n_skipped=0 failures=() late_steps=()

# tally NAME LOG STATUS: counts a program's tests from its output. STATUS is as for automake.
tally() {
        local passed failed skipped

        read -r passed failed skipped < <(awk -v status="$3" -f "$top/tools/tally.awk" "$2")
        ((n_passed += passed, n_failed += failed, n_skipped += skipped))
        if ((failed > 0)); then
                failures+=("$1")
                echo "FAIL  $1"
                grep -av '^ok ' "$2" | tail -n 500 | sed 's/^/    | /'
        elif ((passed + skipped > 0)); then
                if ((passed > 0)); then echo "ok    $1 ($passed)"; else echo "skip  $1"; fi
                grep -a -e '^SKIP ' -e '^ok .*# SKIP' "$2" | sort -u | sed 's/^/        /'
        fi
}

# record NAME COMMAND...: keeps the output and the status for report, so it works in the background.
record() {
        local status=0

        "${@:2}" &>"$logs/$1.log" </dev/null || status=$?
        echo $status >"$logs/$1.status"
        return $status
}

# report NAME: returns whether that step passed. One that never ended has failed.
report() {
        local status

        status=$(cat "$logs/$1.status" 2>>"$logs/$1.log") || status=1
        tally "$1" "$logs/$1.log" "$status"
        ((status == 0))
}

# step NAME COMMAND...
step() {
        record "$@"
        report "$1"
}

# in_background COMMAND...: uses the time that the stages leave idle. With a process group of its
# own, it can be ended whole.
in_background() {
        set -m
        (renice -n 19 "$BASHPID" >/dev/null && "$@") </dev/null &
        set +m
}

end_background() {
        local pid

        for pid in $(jobs -p); do
                kill -- "-$pid" "$pid"
        done 2>/dev/null
}

# skip NAME REASON
skip() {
        step "$1" printf 'ok 1 - %s # SKIP %s\n' "$@"
}

# build TREE [TARGET...]: counts only if it fails.
build() {
        "$top/run" build "$@" &>"$logs/build-$1.log" && return
        tally "build-$1" "$logs/build-$1.log" 1
        return 1
}

# sources FIND-TEST...: the project's own files, separated by NULs. pip and Python leave theirs among
# them.
sources() {
        find run .ci base bench client daemon debian docs hal kubernetes man proto rpm systemd tests tools \
                \( -path client/python/build -o -path client/python/dist -o -name '*.egg-info' \
                -o -name __pycache__ -o -name '.*_cache' \) -prune -o -type f "$@" -print0 | sort -z
}

check_format() {
        sources \( -name '*.[ch]' -o -name '*.[ch]pp' \) | xargs -0 clang-format --dry-run --Werror
}

# each_c_file TREE COMMAND...: runs it with {} for the file, and compiler flags at its end.
each_c_file() {
        local flags paths

        # Makefiles pass some paths as macros, whose values do not matter here.
        mapfile -t paths < <(sources -name Makefile.inc | xargs -0 grep -ohe "-D[A-Z_]*='\"" |
                sed "s/'/\"/")
        read -ra flags < <(pkg-config --cflags libsystemd jansson check)
        # These need Python's and the peers' headers, and are checked on their own.
        sources -name '*.c' ! -path 'client/python/*' ! -path 'bench/peers/*' |
                xargs -0 -P "$jobs" -I {} "${@:2}" -std=gnu11 -D_GNU_SOURCE \
                        -include "build/$1/config.h" -I. -Iclient "${flags[@]}" "${paths[@]}"
}

check_cxx() {
        sources -name '*.cpp' | xargs -0 -I {} tools/tidy.sh {} -std=c++17 -I. -Iclient
}

check_shell() {
        sources \( -name '*.sh' -o -name run -o -path '*/completion/*' -o -path 'debian/*.p*' \) |
                xargs -0 shellcheck --external-sources
}

check_manual() {
        local complaints

        # Which other pages are installed on this machine says nothing about ours.
        complaints=$({ mandoc -Tlint man/*.[1-8] | sed '/referenced manual not found/d'; } 2>&1 |
                sed '/outdated mandoc\.db/d')
        [[ -z $complaints ]] || ! echo "$complaints"
}

stage_lint() {
        step clang-format check_format
        step shellcheck check_shell
        step mandoc check_manual
        step cycles tools/cycles.sh
        step openings tools/openings.sh
        step peers bench/lint.sh
        in_background record spin tests/channels/model/check.sh
        late_steps+=(spin)
        build plain config.h || return
        in_background record clang-tidy each_c_file plain tools/tidy.sh {}
        in_background record clang-tidy-c++ check_cxx
        late_steps+=(clang-tidy clang-tidy-c++)
}

# make_check TREE [WRAPPER...]
make_check() {
        local tree=$top/build/$1 before=$n_failed counted=$((n_passed + n_failed)) result status

        build "$1" check TESTS= || return
        if [[ $1 != quick && -f /etc/debian_version ]] && ! command -v promtool >/dev/null; then
                PATH+=:$(tools/cache.sh promtool 2>"$logs/promtool.log") ||
                        tally promtool "$logs/promtool.log" 1
        fi
        find "$tree" -name '*.trs' -delete
        CK_VERBOSITY=normal "${@:2}" timeout 30m make -s -C "$tree" -j "$jobs" check \
                &>"$logs/check-$1.log" </dev/null
        status=$?

        while read -r result; do
                case $(sed -n 's/^:test-result: //p' "$tree/$result") in
                PASS) set -- "$1" 0 ;;
                SKIP) set -- "$1" 77 ;;
                *) set -- "$1" 1 ;;
                esac
                tally "$1/${result%.trs}" "$tree/${result%.trs}.log" "$2"
        done < <(find "$tree" -name '*.trs' -printf '%P\n' | sort)

        # A run that broke off, or that tested nothing, is no success.
        if ((n_failed == before && (status != 0 || n_passed + n_failed == counted))); then
                echo "make check gave status $status, or ran no test" >>"$logs/check-$1.log"
                tally "check-$1" "$logs/check-$1.log" 1
        fi
}

# Older sanitizer runtimes cannot cope with newer kernels' more random addresses.
make_check_sanitized() {
        if setarch -R true 2>/dev/null; then
                make_check "$1" setarch -R
        else
                make_check "$1"
        fi
}

stage_quick() {
        step clang-format check_format
        step cycles tools/cycles.sh
        make_check quick
}

stage_plain() {
        SHMD_TEST_KILLS=${SHMD_TEST_KILLS:-100} make_check plain
}

stage_asan() {
        UBSAN_OPTIONS=print_stacktrace=1 make_check_sanitized asan
}

stage_tsan() {
        CK_INCLUDE_TAGS=threads TSAN_OPTIONS=halt_on_error=1 make_check_sanitized tsan
}

# This keeps only one core busy, for long, so it runs beside the later stages.
stage_python() {
        build plain check TESTS= || return
        record python tests/tools/python-stage.sh build/plain &
        late_steps+=(python)
}

# Whoever needs it next tells of a failure.
prepare_engines() (
        # shellcheck source=tools/python.sh
        . "$top/tools/python.sh"
        install_environment vllm "${vllm_needs[@]}" &>"$logs/engines-install.log"
)

# Beside the later stages too.
stage_engines() {
        build plain check TESTS= || return
        record engines tests/tools/python-stage.sh --engines build/plain &
        late_steps+=(engines)
}

# shellcheck source=tools/shipping.sh
. "$top/tools/shipping.sh"

(($# > 0)) || set -- "${all_stages[@]}"
for stage; do
        if [[ " quick ${all_stages[*]} " != *" $stage "* ]]; then
                echo "run: there is no stage \"$stage\": choose from quick ${all_stages[*]}" >&2
                exit 2
        fi
done

cd "$top" && mkdir -p "$logs" && rm -f "$logs"/*.status || exit
trap end_background EXIT
start_preparing "$@"
# In this order, since "systemd" relinks the libraries that "python" goes on using.
for stage in quick "${all_stages[@]}"; do
        [[ " $* " == *" $stage "* ]] || continue
        echo "== $stage (at $SECONDS s)"
        "stage_$stage"
done
((${#late_steps[@]} == 0)) || echo "== waiting for ${late_steps[*]} (at $SECONDS s)"
wait
for name in "${late_steps[@]}"; do
        report "$name"
done

echo "== done (at $SECONDS s)${failures[*]:+; failed: ${failures[*]}}"
summary="$n_passed passed, $n_failed failed"
((n_skipped == 0)) || summary+=", $n_skipped skipped"
echo "$summary"
((n_failed == 0))
