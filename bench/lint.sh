#!/bin/bash
# SPDX-License-Identifier: MIT
# Lints the peers' programs, which need the peers' headers. One that is not installed is skipped.
set -euo pipefail

cd "$(dirname "$0")/.."
plasma=${PLASMA_PREFIX:-${XDG_CACHE_HOME:-$HOME/.cache}/shmd/plasma}/include
iceoryx=("${ICEORYX_PREFIX:-/usr}"/include/iceoryx/v2.*)

# tidy FILE HEADERS FLAG...
tidy() {
        if [[ -d $2 ]]; then
                clang-tidy --quiet "bench/peers/$1" -- -I. -isystem "$2" -Wall -Wextra "${@:3}"
        else
                echo "SKIP $1: there is no $2"
        fi
}

clang-format --dry-run --Werror bench/peers/*
tidy iceoryx.c "${iceoryx[-1]}" -std=gnu11 -D_GNU_SOURCE
tidy plasma.cc "$plasma" -std=c++17 -Wno-cpp
