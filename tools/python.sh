# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # the caller sets $top, and uses the other variables
# Installs Pythons in ~/.cache/shmd, and the Python package in a scratch folder.

package=$top/client/python
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shmd
full_needs=(python=3.12 "mypy<2" numpy pip pytest pytorch-cpu ruff safetensors setuptools
        transformers wheel)

# install_environment NAME PACKAGE...
install_environment() (
        local prefix=$cache/$1

        mkdir -p "$cache" && exec {lock}>"$prefix.lock" && flock "$lock" || exit
        [[ ! -f $prefix/needs || $(<"$prefix/needs") != "${*:2}" ]] || exit 0
        rm -rf "$prefix"
        micromamba create -qy -p "$prefix" --override-channels -c conda-forge "${@:2}" &&
                echo "${*:2}" >"$prefix/needs"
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
