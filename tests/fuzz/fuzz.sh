#!/bin/bash
# SPDX-License-Identifier: MIT
#
# Builds the fuzz targets with clang, ASan and UBSan, and runs them all at once; see README.md.

set -euo pipefail

if [[ $# -lt 2 || ! $2 =~ ^[1-9][0-9]*$ ]]; then
        echo "usage: $0 BUILD-FOLDER SECONDS [TARGET...]" >&2
        exit 2
fi
source=$(realpath "$(dirname "$0")/../..")
mkdir -p "$1"
cd "$1"
seconds=$2
shift 2
[[ $# -gt 0 ]] || set -- "$source"/tests/fuzz/corpus/*
targets=("${@##*/}")

[[ -x $source/configure ]] || autoreconf -i "$source"
[[ -f Makefile ]] || "$source/configure" --quiet CC="${CC:-clang}" CFLAGS="-O1 -g" \
        --enable-sanitizers=fuzzer-no-link,address,undefined
make -s -j"$(nproc)" LDFLAGS=-fsanitize=fuzzer "${targets[@]/#/tests/fuzz/fuzz-}"

trap 'jobs -p | xargs -r kill' EXIT
declare -A pids
for target in "${targets[@]}"; do
        mkdir -p "corpus/$target" findings
        options=(-max_total_time="$seconds" -timeout=60 -max_len=1024 -len_control=0
                -entropic_scale_per_exec_time=1 -artifact_prefix="findings/$target-")
        [[ -f $source/tests/fuzz/$target.dict ]] && options+=(-dict="$source/tests/fuzz/$target.dict")
        "tests/fuzz/fuzz-$target" "${options[@]}" "corpus/$target" \
                "$source/tests/fuzz/corpus/$target" >"$target.log" 2>&1 &
        pids[$target]=$!
done

status=0
for target in "${targets[@]}"; do
        if wait "${pids[$target]}"; then
                awk -v target="$target" '$2 == "DONE" {
                        printf "%s: clean after %s runs, %s edges\n", target, substr($1, 2), $4
                }' "$target.log"
        else
                echo "$target: FAILED, see $PWD/$target.log"
                grep -E 'not so:|SUMMARY|Test unit written' "$target.log" || true
                status=1
        fi
done
exit $status
