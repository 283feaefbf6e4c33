#!/bin/bash
# SPDX-License-Identifier: MIT
# Runs in a container that has booted with shmd enabled, and with both vendors' simulators. Each
# vendor's card 0 has the heap of that name with a configured set, and its card 1 the heap KIND-1.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/systemd/common.sh
. /opt/test/common.sh

set_loaded=MESSAGE_ID=4c9e07b3d81f4a65b2e6a05d97c3f184
set_not_loaded=MESSAGE_ID=f3a85d1c60e94b27a7c40b9e2d6158f3
memory_lost=MESSAGE_ID=e85c27b1946d40fa9b03d1c87f6a4e52
kinds=(ascend cuda)

# Asks the journal, since a client would start shmd.
was_loaded() {
        [[ -n $(journalctl --quiet "$set_loaded" SHMD_HEAP="$1") ]]
}

# is STATE KIND
is() {
        shows "any(.configured_sets[]; .name == \"$2\" and .state == \"$1\")" status
}

assert_resident() {
        for name in "${kinds[@]}"; do
                wait_until is loaded "$name"
                "${alice[@]}" shmctl cat "$name" model --heap="$name" | cmp - /opt/test/model
        done
}

versions() {
        shmctl --json sets | jq -c 'map([.name, .version]) | sort'
}

# device NAME FIELD
device() {
        shmctl --json devices | jq -r ".[] | select(.name == \"$1\").$2"
}

# has DEVICE FIELD VALUE
has() {
        [[ $(device "$1" "$2") == "$3" ]]
}

set_up() {
        trap 'journalctl --lines=60 --no-pager >journal.log; kill_jobs' EXIT
}

test_the_boot_ends_with_the_models_loaded() {
        wait_until was_loaded ascend
        wait_until was_loaded cuda
        assert_resident
        is failed unreadable
        assert_contains "$(journalctl "$set_not_loaded")" "Permission denied"
}

test_the_loader_is_confined_and_sleeps() {
        run 0 systemd-analyze verify --man=no shmd-loader.service
        assert_equal "$out$err" ""
        sed -i '/^\[Set unreadable\]/,$d' "$CONFIG"
        systemctl reload shmd
        assert_resident
        wait_until shows '.n_clients == 1' status

        loader=$(property shmd-loader MainPID)
        for kind in mnt pid user; do
                assert_equal "$(readlink "/proc/$loader/ns/$kind")" "$(readlink "/proc/1/ns/$kind")"
        done
        status=$(<"/proc/$loader/status")
        assert_contains "$status" $'Uid:\t'"$(id -u shmd)"$'\t'
        assert_contains "$status" $'CapBnd:\t0000000000000000'
        assert_contains "$status" $'Seccomp:\t2'
        assert_resident
        assert_equal "$(<"/proc/$loader/status")" "$status"
}

# A client that keeps allocating, writing and reading on HEAP, and notes each round.
keep_busy() {
        "${alice[@]}" holder < <(yes "alloc $1 3000000"$'\n'verify) >"$1.answers" &
        wait_until grep -q '^ok $' "$1.answers"
}

# check_driver_death KIND SPARED-HEAP...
check_driver_death() {
        local tokens=() before

        for heap in "${@:2}"; do
                tokens+=("$("${alice[@]}" shmctl put --heap="$heap" /opt/test/model)")
                keep_busy "$heap"
        done
        keep_busy "$1"
        keeper=$(property shmd-keeper MainPID)
        before=$(versions)

        kill -KILL "$(device "$1:0" driver_pid)"
        wait_until has "$1:0" n_restarts 1
        assert_resident
        assert_contains "$(journalctl "$memory_lost")" "Lost set \"$1\""
        assert_equal "$(jq -c ". - $before | map(.[0])" <<<"$(versions)")" "[\"$1\"]"
        assert_equal "$(property shmd-keeper MainPID)" "$keeper"
        for token in "${tokens[@]}"; do
                "${alice[@]}" shmctl get "$token" | cmp - /opt/test/model
                "${alice[@]}" shmctl revoke "$token"
        done
        for heap in "${@:2}"; do
                run 1 grep -v '^ok' "$heap.answers"
        done
        works_again() { [[ $(tail -n 2 "$1.answers" | grep -c '^ok') == 2 ]]; }
        wait_until works_again "$1"
}

# All of Ascend's cards have one driver process.
test_an_ascend_driver_dies_alone() {
        check_driver_death ascend @host cuda-1
}

test_a_cuda_driver_dies_alone() {
        check_driver_death cuda @host cuda-1 ascend-1
}

test_a_card_is_drained_and_returns_under_a_client() {
        for kind in "${kinds[@]}"; do
                holder_start "${alice[@]}" holder
                holder_answers ok alloc "$kind" 20000000
                assert_contains "$(shmctl drain "$kind:0")" "holder[$holder_pid]"
                run 1 "$kind-simctl" reset 0
                holder_answers ok verify

                holder_answers ENODEV alloc "$kind" 20000000
                wait_until has "$kind:0" state off
                shmctl enable "$kind:0"
                holder_answers ok alloc "$kind" 20000000
                holder_answers ok verify
                assert_resident

                # A client's own context keeps a card open too.
                kill "$holder_pid"
                shmctl drain "$kind:0"
                wait_until has "$kind:0" state off
                wait_until "$kind-simctl" reset 0
                shmctl enable "$kind:0"
                assert_resident
        done
}

# in_pod NODE COMMAND...: as alice, with the socket of the tenant "team", and without that node.
in_pod() {
        # shellcheck disable=SC2016 # for the inner shell
        exec unshare --mount sh -ec 'mount --bind /run/shmd-tenants/team /run/shmd
                mount --bind /dev/null "$0"; exec "$@"' "$1" "${alice[@]}" "${@:2}"
}

# /dev/zero and /dev/full stand in for the nodes, which the simulators do not need.
test_a_pod_proves_its_card_to_a_front_end_whose_file_was_replaced() {
        assert_resident
        mknod -m 666 /dev/nvidia2 c 1 5
        mknod -m 666 /dev/davinci0 c 1 7
        shmctl devices # has the keeper look at the nodes
        shmctl create-tenant team --quota=cuda=64M --quota=ascend=64M
        binary=$(command -v shmd)
        cp "$binary" "$binary.old"
        install /bin/false "$binary.new"
        mv "$binary.new" "$binary"

        holder_start in_pod /dev/davinci0 holder
        holder_answers ok alloc @cuda:0 100000
        holder_answers ENODEV alloc @ascend:0 100000
        assert_contains "$answer" "cannot open ascend:0"
        kill_jobs
        holder_start in_pod /dev/nvidia2 holder
        holder_answers ENODEV alloc @cuda:0 100000
        assert_contains "$answer" "cannot open cuda:0"
        holder_answers ok alloc @ascend:0 100000
        holder_answers ok verify
        kill_jobs

        mv "$binary.old" "$binary"
        wait_until shmctl remove-tenant team
        rm /dev/nvidia2 /dev/davinci0
}

test_the_keeper_is_upgraded_under_the_models() {
        assert_resident
        keeper=$(property shmd-keeper MainPID)
        before=$(versions)
        binary=$(command -v shmd)
        cp "$binary" "$binary.new"
        mv "$binary.new" "$binary"
        systemctl restart shmd

        assert_equal "$(readlink "/proc/$keeper/exe")" "$binary"
        shows ".keeper_pid == $keeper and .keeper_problem == \"\"" status
        has ascend:0 driver_old true
        has cuda:0 driver_old true
        assert_resident
        assert_equal "$(versions)" "$before"
}

test_the_counters_and_models_outlast_the_keepers_death() {
        kill -KILL "$(property shmd-keeper MainPID)"
        wait_until shows '.n_keeper_restarts == 1' status
        shows '.n_restarts >= 1' status
        has ascend:0 n_restarts 1
        has cuda:0 n_restarts 1
        assert_resident
}

test_a_stop_stays_and_a_start_loads_again() {
        systemctl stop shmd
        assert_equal "$(systemctl list-jobs --no-legend 'shmd*')" ""
        run 3 systemctl is-active shmd shmd-loader shmd-keeper
        assert_equal "$(property shmd-loader Result)" success
        systemctl is-active shmd.socket

        assert_resident
        shows '.n_keeper_restarts == 0 and .n_restarts == 0' status
}

run_tests
