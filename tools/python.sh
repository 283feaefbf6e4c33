# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # the caller sets $top, and uses the other variables
# Installs Pythons in ~/.cache/shmd, and the Python package in a scratch folder.

package=$top/client/python
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shmd
full_needs=(python=3.12 "mypy<2" numpy pip pytest pytorch-cpu ruff safetensors setuptools
        transformers wheel)
# conda-forge builds vLLM only for CUDA, so it comes without the packages that it asks for.
vllm_needs=(python=3.11 accelerate aiohttp blake3 cachetools cbor2 cloudpickle diffusers=0.35.2
        diskcache einops fastapi gguf lark msgspec openai openai-harmony partial-json-parser peft
        pillow pip prometheus_client protobuf psutil py-cpuinfo pybase64 pytest python-json-logger
        pytorch-cpu=2.8 pyzmq scipy sentencepiece setproctitle setuptools tiktoken transformers=4.56
        uvloop watchfiles wheel --no-deps "vllm=0.10.2=*py311*")

# install_environment NAME PACKAGE... [--no-deps PACKAGE]
install_environment() (
        local prefix=$cache/$1 wanted=${*:2} channel=(--override-channels -c conda-forge) address

        mkdir -p "$cache" && exec {lock}>"$prefix.lock" && flock "$lock" || exit
        [[ ! -f $prefix/needs || $(<"$prefix/needs") != "$wanted" ]] || exit 0
        rm -rf "$prefix"
        # shellcheck disable=SC2086 # no package has a space in its name
        micromamba create -qy -p "$prefix" "${channel[@]}" ${wanted% --no-deps *} || exit
        if [[ $wanted == *--no-deps* ]]; then
                # Only a package that is given by its address gets past the solver.
                address=$(micromamba search --json "${channel[@]}" "${wanted#* --no-deps }" |
                        sed -n 's/^ *"url": "\(.*\)",$/\1/p' | tail -n 1)
                micromamba install -qy -p "$prefix" "${address:?no such package}" || exit
        fi
        echo "$wanted" >"$prefix/needs"
)

# install_package PYTHON: into $PYTHONPATH, from a copy, because pip builds among the sources.
install_package() {
        rm -rf "$scratch/source" "$PYTHONPATH"
        mkdir "$scratch/source" &&
                cp -rL "$package"/{native,shmclient,pyproject.toml,setup.py} "$scratch/source" &&
                CFLAGS="-O2 -Wall -Wextra -Wshadow -Wno-unused-parameter -Werror" \
                        "$1" -m pip --isolated --disable-pip-version-check --no-cache-dir install \
                        --no-index --no-build-isolation --target="$PYTHONPATH" "$scratch/source"
}

# use_tree BUILD-TREE: puts its programs and library, and the package once installed, within reach.
use_tree() {
        if [[ ! -x $1/daemon/shmd ]]; then
                echo "Usage: $0 BUILD-TREE [COMMAND...], where shmd has been built in BUILD-TREE" >&2
                exit 2
        fi
        tree=$(cd "$1" && pwd)
        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        export PATH=$tree/daemon:$tree/client/shmctl:$PATH
        export LD_LIBRARY_PATH=$tree/client/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        export PYTHONPATH=$scratch/installed PYTHONDONTWRITEBYTECODE=1
}
