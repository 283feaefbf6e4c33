#!/bin/bash
# SPDX-License-Identifier: MIT
# with-python.sh [--engines] BUILD-TREE COMMAND...: runs it with PyTorch, the Python package and that
# build within reach. The first run fetches 2.3 GB from conda-forge into ~/.cache/shmd. --engines
# takes another Python, of 3.2 GB, with vLLM, diffusers and transformers 4.
set -uo pipefail

top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tools/python.sh
. "$top/tools/python.sh"

name=python needs=("${full_needs[@]}")
if [[ ${1-} == --engines ]]; then
        name=vllm needs=("${vllm_needs[@]}")
        export HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1
        shift
fi
use_tree "${1-}"
if ! command -v micromamba >/dev/null; then
        echo "$0: micromamba is not on PATH, and PyTorch comes through it" >&2
        exit 1
fi
{
        install_environment "$name" "${needs[@]}" && install_package "$cache/$name/bin/python"
} &>"$scratch/log" </dev/null || { cat "$scratch/log" >&2 && exit 1; }
PATH=$cache/$name/bin:$PATH "${@:2}"
