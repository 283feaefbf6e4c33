#!/bin/bash
# SPDX-License-Identifier: MIT
# python-stage.sh BUILD-TREE [COMMAND...]: lints and tests the Python package against that build, and
# prints TAP. Given a command, it runs that instead, through tools/with-python.sh.
#
# The tests run under the system's Python. With micromamba they also run under Python 3.9, and under
# a newer one with PyTorch and transformers: 2.3 GB from conda-forge, kept in ~/.cache/shmd.
#
# python-stage.sh --engines BUILD-TREE: the tests with vLLM, diffusers and transformers 4 instead.
set -uo pipefail

top=$(cd "$(dirname "$0")/../.." && pwd)
engines=
if [[ ${1-} == --engines ]] && (($# == 2)); then
        engines=yes
        shift
fi
(($# <= 1)) || exec "$top/tools/with-python.sh" "$@"
# shellcheck source=tools/python.sh
. "$top/tools/python.sh"

n_results=0 n_failed=0

system_needs=(git python3-dev python3-numpy python3-pip python3-pytest python3-setuptools
        python3-wheel)
oldest_needs=(python=3.9 numpy pip pytest setuptools wheel)

# result STATUS NAME: shows $scratch/log after a failure.
result() {
        ((++n_results))
        if (($1 == 0)); then
                echo "ok $n_results - $2"
        else
                ((++n_failed))
                echo "not ok $n_results - $2"
                sed 's/^/# /' "$scratch/log"
        fi
        return "$1"
}

# step NAME COMMAND...
step() {
        "${@:2}" &>"$scratch/log" </dev/null
        result $? "$1"
}

# prepare NAME COMMAND...: counts only if it fails.
prepare() {
        "${@:2}" &>"$scratch/log" </dev/null || result 1 "$1"
}

skip() {
        result 0 "$1 # SKIP $2"
}

install_system_packages() {
        local as_root=()

        [[ $(dpkg-query -Wf '${db:Status-Status}\n' "${system_needs[@]}" 2>&1 | sort -u) != installed ]] ||
                return 0
        ((EUID == 0)) || as_root=(sudo)
        "${as_root[@]}" apt-get -qq update
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=300 \
                install --no-install-recommends "${system_needs[@]}"
}

# run_tests NAME PYTHON
run_tests() {
        local folders=("$package/tests")

        [[ ! -f $top/tests/manual/test_examples.py ]] || folders+=("$top/tests/manual")
        prepare "$1: pip install" install_package "$2" && run_pytest "$1" "$2" "${folders[@]}"
}

# run_pytest NAME PYTHON PATH...
run_pytest() {
        local status verdict test reason counted=$n_results failed=$n_failed

        # From elsewhere, so that the installed package is the one that is imported.
        env -C "$scratch" "$2" -m pytest -q -rpsfE --color=no -p no:cacheprovider \
                --basetemp="$scratch/pytest" "${@:3}" &>"$scratch/pytest.log" </dev/null
        status=$?

        # The first failure shows the details of all.
        sed '/= short test summary info =/,$d' "$scratch/pytest.log" >"$scratch/log"
        while read -r verdict test reason; do
                case $verdict in
                PASSED) result 0 "$1: ${test##*/tests/}${reason:+ $reason}" ;;
                SKIPPED) skip "$1" "${reason##*/tests/}" ;;
                FAILED | ERROR) result 1 "$1: ${test##*/tests/} $reason" || : >"$scratch/log" ;;
                esac
        done < <(sed '1,/= short test summary info =/d' "$scratch/pytest.log")
        if ((n_failed == failed && (status != 0 || n_results == counted))); then
                result 1 "$1: pytest gave status $status, or ran no test"
        fi
}

# ruff_on_everything ARGUMENT...
ruff_on_everything() {
        env -C "$top" "$cache/python/bin/ruff" "$@" --no-cache --config "$package/pyproject.toml" .
}

check_native() {
        local headers

        headers=$("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))') &&
                clang-tidy --quiet "$package"/native/*.c -- -std=gnu11 -I"$top/client" \
                        -isystem "$headers"
}

check_system_python() {
        if command -v apt-get >/dev/null; then
                prepare "installing ${system_needs[*]}" install_system_packages || return
        elif ! /usr/bin/python3 -c 'import numpy, pip, pytest, setuptools' 2>/dev/null; then
                skip system "install the like of ${system_needs[*]}"
                return
        fi
        if command -v clang-tidy >/dev/null; then
                step clang-tidy check_native /usr/bin/python3
        else
                skip clang-tidy "it is not installed"
        fi
        run_tests system /usr/bin/python3
}

check_conda_forge() {
        if ! command -v micromamba >/dev/null; then
                skip "ruff, mypy, Python 3.9, PyTorch and transformers" "micromamba is not on PATH"
                return
        fi
        prepare "installing ${oldest_needs[*]}" install_environment python39 "${oldest_needs[@]}" &&
                run_tests 3.9 "$cache/python39/bin/python"
        prepare "installing ${full_needs[*]}" install_environment python "${full_needs[@]}" || return
        step "ruff check" ruff_on_everything check
        step "ruff format" ruff_on_everything format --diff --exclude '*.md'
        step "mypy --strict" env -C "$package" -u PYTHONPATH "$cache/python/bin/mypy" --strict \
                --cache-dir="$cache/python/mypy-cache" shmclient
        step "mypy --strict, benchmark" env -C "$top" -u PYTHONPATH MYPYPATH="$package" \
                "$cache/python/bin/mypy" --strict --cache-dir="$cache/python/mypy-cache" \
                --config-file="$package/pyproject.toml" \
                bench/driver bench/{engines,model,pretrained}.py bench/workers/python.py
        step "mypy --strict, CSI driver" env -C "$top/kubernetes/driver" -u PYTHONPATH \
                "$cache/python/bin/mypy" --strict --cache-dir="$cache/python/mypy-cache" shmd_csi
        run_tests full "$cache/python/bin/python"
}

check_engines() {
        local programs=$cache/vllm/bin

        if [[ $(uname -m) != x86_64 ]] || ! command -v micromamba >/dev/null; then
                skip "vLLM, diffusers and transformers 4" "they come through micromamba, on x86-64"
                return
        fi
        prepare "installing ${vllm_needs[*]}" install_environment vllm "${vllm_needs[@]}" &&
                prepare "engines: pip install" install_package "$programs/python" || return
        run_pytest "transformers 4" "$programs/python" "$package"/tests/test_pretrained*.py
        PATH=$programs:$PATH PYTHONPATH=$PYTHONPATH:$package/tests:$top/tests/engines/shim \
                run_pytest vllm "$programs/python" "$top/tests/engines"
}

use_tree "${1-}"
PATH=$tree/tests/sim:$PATH
LD_LIBRARY_PATH=$tree/tests/sim/lib:$tree/tests/sim/cuda-lib:$LD_LIBRARY_PATH
if [[ -n $engines ]]; then
        check_engines
else
        check_system_python
        check_conda_forge
fi
echo "1..$n_results"
((n_failed == 0))
