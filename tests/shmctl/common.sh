# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Gives each test a daemon of its own. Tests are started in the top of the build tree.

source_tree=$(cd "$(dirname "$0")/../.." && pwd)
build_tree=$PWD
PATH=$PWD/daemon:$PWD/client/shmctl:$PWD/tests/tools:$PWD/tests/shmctl:$PWD/tests/sim:$PATH
export LC_ALL=C
export CUDA_VISIBLE_DEVICES='' # this machine may have real cards
unset COLUMNS NO_COLOR NOTIFY_SOCKET JOURNAL_STREAM SHMC_GUARD

# shellcheck source=tests/tools/tap.sh
. "$source_tree/tests/tools/tap.sh"

if ! command -v jq >/dev/null; then
        echo "jq is not installed"
        exit 77
fi

configured() {
        sed -n "s/^$1 = //p" "$build_tree/Makefile"
}

# For CMake. The tree is moved afterwards, since a package must not depend on where it was put.
install_library() {
        command -v cmake >/dev/null || skip "cmake is not installed"
        MAKEFLAGS='' make -s -C "$build_tree" DESTDIR="$PWD/staged" \
                install-libLTLIBRARIES install-includeHEADERS install-cmakeDATA
        mv "staged$(configured prefix)" prefix
        export CMAKE_PREFIX_PATH=$PWD/prefix
        CXXFLAGS="$(configured SANITIZER_CFLAGS) -Wall -Wextra -Wshadow -Wconversion -pedantic -Werror"
        export CXXFLAGS CFLAGS=$CXXFLAGS
}

# With the file shmd.conf, if the test has written one.
# shellcheck disable=SC2120 # more options are optional
start_daemon() {
        export SHMD_SOCKET=$PWD/shmd.sock
        touch shmd.conf
        shmd --socket="$SHMD_SOCKET" --config=shmd.conf "$@" 2>shmd.log &
        daemon_pid=$!
        wait_until shmctl status
}

# For start_daemon --attach=keeper.sock.
start_keeper() {
        touch shmd.conf
        shmd --keeper --socket=keeper.sock --config=shmd.conf 2>keeper.log &
        wait_until grep -q listening keeper.log
}

# use_simulator MODEL
use_simulator() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/lib ASCEND_SIM_DIR=$PWD/sim ASCEND_SIM_MODEL=$1
}

# Nothing may reach the machine's own daemon.
set_up() {
        export SHMD_SOCKET=$PWD/nobody.sock
}

tear_down() {
        [[ -n ${daemon_pid-} ]] || return 0
        kill "$daemon_pid"
        wait "$daemon_pid"
        assert_lacks "$(<shmd.log)" Sanitizer
}

# make_file NAME SIZE: no two lines are alike, so a misplaced chunk shows.
make_file() {
        head -c "$2" <(seq "$2") >"$1"
}

assert_fits() {
        assert_equal "$(awk 'length > 80' <<<"$1")" ""
}

# start_tenant NAME COMMAND...: a client that has carried these out. holder_answers gives it more.
start_tenant() {
        local command

        holder_start tenant "$1"
        for command in "${@:2}"; do
                holder_answers ok "$command"
        done
}
