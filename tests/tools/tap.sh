# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# For tests in bash. Each function test_NAME is a test, and run_tests runs them in the order of the
# file. As with Check, CK_RUN_CASE=NAME picks one; they have neither a suite nor tags. A test has a
# subshell and a working folder of its own, and fails with the first command that does. Its
# background jobs are killed afterwards.

fail() {
        echo "$*" >&2
        exit 1
}

skip() {
        echo "$*"
        exit 77
}

# run STATUS COMMAND...: demands that exit status, and leaves the output in $out and $err.
run() {
        local status=0

        "${@:2}" >.out 2>.err || status=$?
        # shellcheck disable=SC2034 # for the caller
        out=$(tr -d '\0' <.out) err=$(<.err)
        [[ $status == "$1" ]] || fail "${*:2}: status $status, not $1: $err"
        [[ $err != *Sanitizer* && $err != *"runtime error:"* ]] || fail "${*:2}: $err"
}

assert_equal() {
        [[ $1 == "$2" ]] || fail "\"$1\" is not \"$2\""
}

assert_contains() {
        [[ $1 == *"$2"* ]] || fail "\"$2\" is not in \"$1\""
}

assert_lacks() {
        [[ $1 != *"$2"* ]] || fail "\"$2\" is in \"$1\""
}

# shows FILTER SHMCTL-ARGUMENT...: whether a jq filter holds for what shmctl prints.
shows() {
        local json

        json=$(shmctl --json "${@:2}") && [[ -n $json ]] && jq -e "$1" <<<"$json" >/dev/null && return
        echo "$1 does not hold for $json" >&2
        return 1
}

# The limit is only ever reached by a test that fails.
wait_until() {
        local deadline=$((SECONDS + 20))

        until "$@" &>/dev/null; do
                ((SECONDS < deadline)) || "$@" || fail "waited in vain for: $*"
                sleep 0.02
        done
}

# holder_start COMMAND...: starts tests/tools/holder, or a command that executes it.
holder_start() {
        rm -f .holder.in .holder.out
        mkfifo .holder.in .holder.out
        "$@" <.holder.in >.holder.out &
        # shellcheck disable=SC2034 # for the caller
        holder_pid=$!
        exec {to_holder}>.holder.in {from_holder}<.holder.out
}

# holder_answers WORD COMMAND...: demands that first word, and leaves the rest in $answer.
holder_answers() {
        local word

        echo "${*:2}" >&"$to_holder"
        read -r -t 40 word answer <&"$from_holder" || fail "the holder does not answer \"${*:2}\""
        [[ $word == "$1" ]] || fail "the holder answers \"${*:2}\" with \"$word $answer\", not $1"
}

kill_jobs() {
        local pid

        for pid in $(jobs -p); do
                kill -KILL "$pid" || true
        done 2>/dev/null
        wait 2>/dev/null
}

# Calls set_up before each test and tear_down after one that passed, if there are such functions.
run_tests() {
        local name n=0 n_failed=0 status scratch names

        scratch=$(mktemp -d)
        chmod 755 "$scratch"
        mapfile -t names < <(sed -n 's/^test_\([a-z0-9_]*\)() {$/\1/p' "$0")
        for name in "${names[@]}"; do
                [[ ${CK_RUN_CASE:-$name} == "$name" && -z ${CK_INCLUDE_TAGS-}${CK_RUN_SUITE-} ]] ||
                        continue
                mkdir -m 777 "$scratch/$name"
                (
                        set -eEuo pipefail
                        shopt -s inherit_errexit
                        trap 'echo "line $LINENO: $BASH_COMMAND: status $?" >&2' ERR
                        trap kill_jobs EXIT
                        cd "$scratch/$name"
                        if declare -F set_up >/dev/null; then set_up; fi
                        "test_$name"
                        if declare -F tear_down >/dev/null; then tear_down; fi
                ) &>"$scratch/output" </dev/null
                status=$?

                ((++n))
                case $status in
                0) echo "ok $n - $name" ;;
                77) echo "ok $n - $name # SKIP $(tail -n 1 "$scratch/output")" ;;
                *)
                        ((++n_failed))
                        echo "not ok $n - $name"
                        find "$scratch/output" "$scratch/$name" -maxdepth 1 \
                                \( -name output -o -name '*.log' \) -exec sed 's/^/# /' {} +
                        ;;
                esac
        done
        rm -rf "$scratch"
        echo "1..$n"
        ((n_failed == 0))
}
