#!/bin/bash
# SPDX-License-Identifier: MIT
# stages.sh [STAGE...]: what "./run test" runs. A failure does not stop the other stages. The last
# line counts single tests, and one for each lint step and for the tarball.
set -uo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
logs=$top/build/logs
jobs=${JOBS:-$(nproc)}
all_stages=(lint plain asan tsan python dist systemd)
n_passed=0 n_failed=0 n_skipped=0 failures=()

# tally NAME LOG STATUS: counts a program's tests from its output. STATUS is as for automake.
tally() {
        local passed failed skipped

        read -r passed failed skipped < <(awk -v status="$3" -f "$top/tests/tools/tally.awk" "$2")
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

# step NAME COMMAND...
step() {
        "${@:2}" &>"$logs/$1.log" </dev/null
        tally "$1" "$logs/$1.log" $?
}

# build TREE [TARGET...]: counts only if it fails.
build() {
        "$top/run" build "$@" &>"$logs/build-$1.log" && return
        tally "build-$1" "$logs/build-$1.log" 1
        return 1
}

# sources FIND-TEST...: the project's own files, separated by NULs.
sources() {
        find run .ci base client daemon docs hal man proto systemd tests -type f "$@" -print0 | sort -z
}

check_format() {
        sources -name '*.[ch]' | xargs -0 clang-format --dry-run --Werror
}

check_tidy() {
        local flags paths

        # Makefiles pass some paths as macros, whose values do not matter here.
        mapfile -t paths < <(sources -name Makefile.inc | xargs -0 grep -ohe "-D[A-Z_]*='\"" |
                sed "s/'/\"/")
        read -ra flags < <(pkg-config --cflags libsystemd inih smartcols jansson check)
        # The Python stage checks its extension, which needs Python's headers.
        sources -name '*.c' ! -path 'client/python/*' |
                xargs -0 -P "$jobs" -I {} clang-tidy --quiet {} -- \
                        -std=gnu11 -D_GNU_SOURCE -include build/plain/config.h -I. -Iclient \
                        "${flags[@]}" "${paths[@]}" 2>&1 | sed '/^[0-9]* warnings\? generated\.$/d'
}

check_shell() {
        sources \( -name '*.sh' -o -name run \) | xargs -0 shellcheck --external-sources
}

check_manual() {
        local complaints

        # Which other pages are installed on this machine says nothing about ours.
        complaints=$(mandoc -Tlint man/*.[1-8] 2>&1 | sed '/referenced manual not found/d')
        [[ -z $complaints ]] || ! echo "$complaints"
}

stage_lint() {
        step clang-format check_format
        step shellcheck check_shell
        step mandoc check_manual
        build plain config.h && step clang-tidy check_tidy
}

# make_check TREE [WRAPPER...]
make_check() {
        local tree=$top/build/$1 before=$n_failed counted=$((n_passed + n_failed)) result status

        build "$1" check TESTS= || return
        find "$tree" -name '*.trs' -delete
        CK_VERBOSITY=normal "${@:2}" timeout 15m make -s -C "$tree" -j "$jobs" check \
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

stage_plain() {
        SHMD_TEST_KILLS=${SHMD_TEST_KILLS:-100} make_check plain
}

stage_asan() {
        UBSAN_OPTIONS=print_stacktrace=1 make_check_sanitized asan
}

stage_tsan() {
        CK_INCLUDE_TAGS=threads TSAN_OPTIONS=halt_on_error=1 make_check_sanitized tsan
}

stage_python() {
        build plain all tests/sim/lib/libascend_hal.so tests/sim/ascend-simctl &&
                step python tests/tools/python-stage.sh build/plain
}

# The suites have run by now. That the tarball lacks none of their files is checked directly.
check_tarball() {
        local missing

        rm -f build/plain/shmd-*.tar.xz
        make -s -C build/plain -j "$jobs" distcheck TESTS= DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0 ||
                return
        missing=$(comm -23 <(sources ! -name '*~' ! -path '.ci/*' | tr '\0' '\n' | sort) \
                <(tar -tf build/plain/shmd-*.tar.xz | cut -d/ -f2- | sort))
        [[ -z $missing ]] || ! printf 'Not in the tarball:\n%s\n' "$missing"
}

stage_dist() {
        build plain && step distcheck check_tarball
}

stage_systemd() {
        build plain all tests/tools/holder && step systemd tests/systemd/boot.sh build/plain
}

(($# > 0)) || set -- "${all_stages[@]}"
for stage; do
        if [[ " ${all_stages[*]} " != *" $stage "* ]]; then
                echo "run: there is no stage \"$stage\": choose from ${all_stages[*]}" >&2
                exit 2
        fi
done

cd "$top" && mkdir -p "$logs" || exit
for stage; do
        echo "== $stage (at $SECONDS s)"
        "stage_$stage"
done

echo "== done (at $SECONDS s)${failures[*]:+; failed: ${failures[*]}}"
summary="$n_passed passed, $n_failed failed"
((n_skipped == 0)) || summary+=", $n_skipped skipped"
echo "$summary"
((n_failed == 0))
