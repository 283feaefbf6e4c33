#!/bin/bash
# SPDX-License-Identifier: MIT
# shmclient.hpp and the CMake package, as another project sees them once they are installed.

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

# write_project LANGUAGE VERSION SOURCE
write_project() {
        cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.16)
project(user $1)
set(CMAKE_CXX_STANDARD 11) # which the target must raise
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON) # so that the header's warnings count
find_package(shmclient $2 REQUIRED)
find_package(shmclient REQUIRED)
add_executable(user "$3")
target_link_libraries(user shmclient::shmclient)
END
}

build_project() {
        cmake -S . -B built
        MAKEFLAGS='' cmake --build built
        assert_contains "$(ldd "built/$1")" "$PWD/prefix/"
}

test_a_program_in_cxx_uses_all_of_it() {
        install_library
        write_project CXX 0.1 "$source_tree/tests/cxx/user.cpp"
        build_project user
        start_daemon
        run 0 built/user
        assert_equal "$out" "all is well"
}

test_a_program_in_c_needs_no_cxx_and_gets_no_older_version() {
        install_library
        echo '#include <shmclient.h>
int main(void) { return *shmc_last_error(); }' >user.c
        write_project C "" user.c
        build_project user
        built/user
        write_project C 1000 user.c
        run 1 cmake -S . -B built
        assert_contains "$err" "version: $(configured PACKAGE_VERSION)"
}

# PyTorch's allocator takes C functions.
test_the_header_wraps_every_function() {
        local name

        grep -o 'shmc_[a-z0-9_]*' "$source_tree/client/lib/libshmclient.sym" | grep -v _torch_ >names
        assert_contains "$(<names)" shmc_frame_send
        while read -r name; do
                grep -qw "$name" "$source_tree/client/shmclient.hpp" || fail "it lacks $name"
        done <names
}

run_tests
