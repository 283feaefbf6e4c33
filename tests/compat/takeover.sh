#!/bin/bash
# SPDX-License-Identifier: MIT
# An upgrade from the released commit, step by step: its keeper runs throughout, under its own front
# end and then under this tree's, with clients of both libraries. Start it in the top of a build
# tree that has the simulators.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

released=$("$source_tree/tools/cache.sh" released) || status=$?
if [[ ${status-} == 77 ]]; then
        printf 'ok 1 - takeover # SKIP the history lacks the released commit\n1..1\n'
        exit 77
fi
workload=$build_tree/tests/compat/workload
mkdir -p "${workload%/*}"
gcc -O2 -D_GNU_SOURCE -I"${released:?}/include" -I"$source_tree" -o "$workload" \
        "$source_tree/tests/compat/workload.c" -L"$released/lib" -lshmclient || exit

declare -A inputs outputs pids
# By seed: the tokens that anybody can import again and again, and the sets' newest versions.
declare -a tokens sets
# By the seed at which a client's stock begins.
declare -a once revoked
keeps_addresses=true widest=any-user

# start_client NAME released|new
start_client() {
        local library=$build_tree/client/.libs

        [[ $2 == new ]] || library=$released/lib
        holder_start env LD_LIBRARY_PATH="$library${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" "$workload"
        inputs[$1]=$to_holder outputs[$1]=$from_holder pids[$1]=$holder_pid
        ask "$1" ok verify
        grep -q "$library/libshmclient" "/proc/$holder_pid/maps"
}

end_client() {
        kill -KILL "${pids[$1]}"
        wait "${pids[$1]}" 2>/dev/null || true
        unset "pids[$1]"
}

# ask CLIENT WORD COMMAND...
ask() {
        to_holder=${inputs[$1]} from_holder=${outputs[$1]} holder_answers "${@:2}"
}

# publish CLIENT SEED HEAP/NAME FLAGS
publish() {
        ask "$1" ok open "${@:2}"
        assert_equal "$answer" draft
        ask "$1" ok commit "$2"
}

# stock CLIENT SEED: makes one of everything, with the 1000 seeds from that one on.
stock() {
        local client=$1 base=$2 seed=$2 kind heap flags size token_flags ttl

        for kind in "@$device - 100 -" "made - 0 -" "made zero 5000 read-only" \
                "configured populate 70001 hold" "made - 9000001 hold 3600000000" \
                "made dedicated 2097152 $widest" "made guard 1001 -" "made front 1001 hold" \
                "guarded - 333 -"; do
                read -r heap flags size token_flags ttl <<<"$kind"
                ask "$client" ok alloc $((++seed)) "$heap" "$flags" "$size" 1
                ask "$client" ok export $seed - "$token_flags" "$ttl"
                tokens[seed]=$answer
                [[ $token_flags != hold ]] || ask "$client" ok release $seed
        done

        # A batch with holes, which later allocations can take.
        ask "$client" ok alloc $((base + 100)) made - 1 300
        for seed in $((base + 100)) $((base + 250)) $((base + 399)); do
                ask "$client" ok release $seed
        done
        ask "$client" ok export $((base + 101)) - once
        once[base]=$answer
        ask "$client" ok release $((base + 101))
        ask "$client" ok export $((base + 102)) - hold
        revoked[base]=$answer
        ask "$client" ok revoke 0 "$answer"

        publish "$client" $((base + 20)) "made/built-$base" build
        sets[base + 20]=made/built-$base
        ask "$client" ok release $((base + 20))
        publish "$client" $((base + 21)) "made/replaced-$base" build
        publish "$client" $((base + 22)) "made/replaced-$base" replace
        sets[base + 22]=made/replaced-$base
        publish "$client" $((base + 23)) "@$device/writable-$base" build,writable
        ask "$client" ok open $((base + 24)) "configured/draft-$base" build
        if $keeps_addresses; then
                publish "$client" $((base + 25)) "made/suspended-$base" build
                ask "$client" ok suspend $((base + 25))
        fi
}

# look released|new: a new client finds all that was stocked.
look() {
        local seed

        start_client visitor "$1"
        for seed in "${!tokens[@]}"; do
                ask visitor ok import "$seed" "${tokens[seed]}"
        done
        for seed in "${!revoked[@]}"; do
                ask visitor ESTALE import $((seed + 102)) "${revoked[seed]}"
        done
        for seed in "${!sets[@]}"; do
                ask visitor ok open "$seed" "${sets[seed]}" build
                assert_equal "$answer" version
        done
        end_client visitor
        wait_until shows "all(.pid != $holder_pid)" clients
}

everything_is_intact() {
        local client

        for client in "${!pids[@]}"; do
                ask "$client" ok verify
                ask "$client" ok fork
                # The released front end gives it no means to have a child hold anything.
                if [[ $client == early && $device == host && $front_end == "$released"/* ]]; then
                        ask "$client" EFAULT join
                else
                        ask "$client" ok join
                fi
        done
        look released
        look new
}

# carry_on CLIENT SEED OTHER: finishes what stock has left open, together with another client.
carry_on() {
        local client=$1 base=$2 other=$3

        ask "$other" ok import $((base + 101)) "${once[base]}"
        ask "$client" ESTALE import $((base + 101)) "${once[base]}"

        ask "$other" EBUSY open $((base + 24)) "configured/draft-$base" build
        ask "$client" ok commit $((base + 24))
        sets[base + 24]=configured/draft-$base

        ask "$other" EBUSY open $((base + 23)) "@$device/writable-$base" writable
        ask "$client" ok release $((base + 23))
        ask "$other" ok open $((base + 23)) "@$device/writable-$base" writable

        if $keeps_addresses; then
                publish "$other" $((base + 26)) "made/suspended-$base" replace
                ask "$client" ok resume $((base + 25)) - - $((base + 26))
                sets[base + 26]=made/suspended-$base
        fi
}

# Through the released shmctl, which shows only what both front ends have.
inventory() {
        local shmctl=("$released/bin/shmctl" --json)

        "${shmctl[@]}" buffers | jq -S 'map(del(.age_usec) | .holders |= sort)'
        "${shmctl[@]}" sets | jq -S 'map(.holders |= sort)'
        "${shmctl[@]}" heaps |
                jq 'map(select(.name | test("^[a-z]")) | {name, max_size, used, mode, uid, gid})'
}

start_front_end() {
        "$1" --socket="$SHMD_SOCKET" --config=shmd.conf --attach=keeper.sock 2>>shmd.log &
        daemon_pid=$! front_end=$1
        wait_until shows ".pid == $daemon_pid and .keeper_pid == $keeper_pid" status
}

# replace_front_end SIGNAL
replace_front_end() {
        inventory >before
        kill "-$1" "$daemon_pid"
        wait "$daemon_pid" 2>/dev/null || true
        start_front_end shmd
        # The forked children's references may still be going.
        is_as_before() { inventory | diff before -; }
        wait_until is_as_before
}

# upgrade_on DEVICE [OPTION-FOR-A-HEAP]
upgrade_on() {
        local client seed

        device=$1
        export SHMD_SOCKET=$PWD/shmd.sock
        printf '[Heap configured]\nDevice=%s\nMaxSize=512M\n' "$device" >>shmd.conf
        "$released/bin/shmd" --keeper --socket=keeper.sock --config=shmd.conf 2>keeper.log &
        keeper_pid=$!
        wait_until grep -q listening keeper.log
        start_front_end "$released/bin/shmd"
        "$released/bin/shmctl" create-heap made --device="$device" --max-size=1G --mode=0660 \
                "${@:2}"
        "$released/bin/shmctl" create-heap guarded --device="$device" --max-size=1G --guard
        start_client old released
        stock old 0

        # The new library and shmctl are installed before the front end is restarted.
        start_client early new
        stock early 1000
        ask early ok alloc 1030 made no-inherit,no-sync 100 2
        ask early ok import 1 "${tokens[1]}" no-inherit,no-sync
        ask early ok open 20 "${sets[20]}" no-inherit,no-sync
        for verb in status devices heaps buffers sets clients usage metrics; do
                shmctl "$verb" >/dev/null
        done
        everything_is_intact

        replace_front_end TERM
        everything_is_intact
        shows '.keeper_version == "0.1" and (.keeper_problem | contains("driver processes"))' status
        run 1 shmctl drain cuda:0
        assert_contains "$err" "cannot upgrade itself"
        assert_contains "$err" "parking"
        start_client late new
        stock late 2000
        stock old 3000
        carry_on old 0 late
        carry_on early 1000 old

        # The released keeper knows nothing of children, and their holds outlast a restart anyway.
        ask late ok alloc 2500 made - 5000 1
        ask late ok alloc 2501 made dedicated 5000 1
        ask late ok fork
        ask late ok release 2500
        ask late ok release 2501
        replace_front_end KILL
        ask late ok alloc 2502 made - 5000 20
        ask late ok join
        carry_on late 2000 early
        carry_on old 3000 early
        everything_is_intact
        shmctl check

        # Nothing is held for ever either.
        for client in "${!pids[@]}"; do
                end_client "$client"
        done
        shmctl --json sets | jq -r '.[] | select(.state == "newest") | .heap + " " + .name' |
                while read -r heap name; do shmctl unlink --heap="$heap" "$name"; done
        for seed in "${!tokens[@]}"; do
                shmctl revoke "${tokens[seed]}" 2>/dev/null || true
        done
        wait_until shows '.n_buffers == 0 and .reserved == 0' status
        assert_lacks "$(<shmd.log)" Damaged
}

test_host() {
        upgrade_on host
}

# The released keeper knows nothing of channels, and holds their files anyway.
test_channels() {
        local to_sender from_sender

        export SHMD_SOCKET=$PWD/shmd.sock LD_LIBRARY_PATH=$build_tree/client/.libs PATH=$PWD:$PATH
        gcc -D_GNU_SOURCE -I"$source_tree" -o tenant "$source_tree/tests/shmctl/tenant.c" \
                -L"$LD_LIBRARY_PATH" -lshmclient
        printf '[Heap video]\n' >shmd.conf
        "$released/bin/shmd" --keeper --socket=keeper.sock --config=shmd.conf 2>keeper.log &
        keeper_pid=$!
        wait_until grep -q listening keeper.log
        start_front_end shmd

        start_tenant camera "channel video send raw"
        to_sender=$to_holder from_sender=$from_holder
        replace_front_end KILL
        start_tenant detector "channel video every raw"
        replace_front_end KILL
        to_holder=$to_sender from_holder=$from_sender holder_answers ok send 3
        holder_answers ok receive 2
        shows 'map([.n_sent, .receivers[0].behind, .receivers[0].held]) == [[3, 1, 2]]' channels

        to_holder=$to_sender from_holder=$from_sender holder_answers ok close
        holder_answers ok close
        wait_until shows '.n_buffers == 0 and .reserved == 0' status
}

# Nor of tenants, and holds their sockets anyway.
test_tenants() {
        export SHMD_SOCKET=$PWD/shmd.sock
        touch shmd.conf
        "$released/bin/shmd" --keeper --socket=keeper.sock --config=shmd.conf 2>keeper.log &
        keeper_pid=$!
        wait_until grep -q listening keeper.log
        start_front_end shmd

        socket=$(shmctl create-tenant a)
        token=$(echo hello | "$released/bin/shmctl" --socket="$socket" put -)
        inode=$(stat -c '%i %z' "$socket")
        replace_front_end KILL
        assert_equal "$(stat -c '%i %z' "$socket")" "$inode"
        assert_equal "$("$released/bin/shmctl" --socket="$socket" get "$token")" hello
        assert_contains "$("$released/bin/shmctl" heaps)" tenant:a@host
        wait_until shmctl remove-tenant a
}

test_cuda() {
        export LD_LIBRARY_PATH=$build_tree/tests/sim/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        upgrade_on cuda:1
}

test_ascend_vmm_v2() {
        use_simulator 910b
        upgrade_on ascend:6
}

test_ascend_with_a_fabric() {
        use_simulator 910c
        widest=fabric
        upgrade_on ascend:6 --fabric
}

test_ascend_vmm_v1() {
        use_simulator vmm-v1
        upgrade_on ascend:6
}

test_ascend_legacy() {
        use_simulator 910b
        printf '[Device ascend]\nRoute=legacy\n' >shmd.conf
        keeps_addresses=false
        upgrade_on ascend:6
}

run_tests
