#!/bin/bash
# SPDX-License-Identifier: MIT
# with-python.sh BUILD-TREE COMMAND...: runs it with PyTorch, the Python package and that build
# within reach. The first run fetches 2.3 GB from conda-forge into ~/.cache/shmd.
set -uo pipefail

top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tools/python.sh
. "$top/tools/python.sh"

use_tree "${1-}"
if ! command -v micromamba >/dev/null; then
        echo "$0: micromamba is not on PATH, and PyTorch comes through it" >&2
        exit 1
fi
{
        install_environment python "${full_needs[@]}" && install_package "$cache/python/bin/python"
} &>"$scratch/log" </dev/null || { cat "$scratch/log" >&2 && exit 1; }
PATH=$cache/python/bin:$PATH "${@:2}"
