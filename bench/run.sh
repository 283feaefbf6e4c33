#!/bin/bash
# SPDX-License-Identifier: MIT
# run.sh BUILD-TREE [ARGUMENT...]: builds the workers and runs the driver; see --help.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if [[ ! -f ${1-}/config.status ]]; then
        echo "Usage: $0 BUILD-TREE [ARGUMENT...], where BUILD-TREE has been configured" >&2
        exit 2
fi
tree=$(cd "$1" && pwd)

# build TARGET...
build() {
        local output

        output=$(make -s -C "$tree" -j "${JOBS:-1}" "$@" 2>&1) || { echo "$output" >&2 && exit 1; }
}

# "all" goes alone: it starts a second make, which would race with the first.
targets=(daemon/shmd bench/workers/{bare,shmd})
parking=(bench/parking tests/sim/lib/libascend_hal.so tests/sim/cuda-lib/libcuda.so.1)
for argument in "${@:2}"; do
        case $argument in
        guards | restart) targets+=("bench/$argument") ;;
        parking) targets+=("${parking[@]}") ;;
        all) build all && targets+=(bench/{guards,restart} "${parking[@]}") ;;
        model) build all ;;
        esac
done
build "${targets[@]}"
PYTHONPATH=$here exec python3 -B -m driver "$tree" "${@:2}"
