#!/bin/bash
# SPDX-License-Identifier: MIT
# The verbs for tenants, and tenants in the other listings.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

test_a_tenant_is_made_listed_and_removed() {
        start_daemon --tenants=folder
        shows ". == {name: \"a\", socket: \"$PWD/folder/a/shmd.sock\"}" \
                create-tenant a --quota=host=64M --quota=cuda=12.5% --keep-idle=2h
        shows 'map([.name, .configured, .quotas, .keep_idle_usec, .n_clients]) ==
                [["a", false, {host: 67108864, cuda: "12.5%"}, 7200000000, 0]]' tenants
        assert_contains "$(shmctl tenants | tr -s ' ')" "a 0 0B 0B host=64M,cuda=12.5% 2h"
        assert_equal "$(stat -c %a folder folder/a folder/a/shmd.sock | xargs)" "700 755 666"

        run 0 shmctl create-tenant a
        assert_equal "$out" "$PWD/folder/a/shmd.sock"
        shows '.[0] | .quotas == {} and .keep_idle_usec == null' tenants
        run 2 shmctl create-tenant a --keep-idle=soon
        run 1 shmctl create-tenant a --quota=64M
        assert_contains "$err" DEVICE=SIZE

        shows '. == {name: "a"}' remove-tenant a
        assert_equal "$(ls -A folder)" ""
        run 1 shmctl remove-tenant a
}

test_the_folder_lies_beside_that_of_the_usual_socket() {
        export SHMD_SOCKET=$PWD/shmd/shmd.sock
        shmd --socket="$SHMD_SOCKET" --config=/dev/null 2>shmd.log &
        daemon_pid=$!
        wait_until shmctl status
        assert_equal "$(shmctl create-tenant a)" "$PWD/shmd-tenants/a/shmd.sock"
}

test_listings_and_metrics_name_a_tenant() {
        start_daemon
        socket=$(shmctl create-tenant a)
        shmctl create-heap base --owner=tenant:a --readers=tenant:b,root --readers='tenant:*'
        SHMD_SOCKET=$socket holder_start holder
        holder_answers ok alloc base 100
        echo hello | shmctl --socket="$socket" put - >/dev/null

        shows 'map([.name, .tenant, .readers]) ==
                [["base", "a", ["tenant:b", "0", "tenant:*"]], ["tenant:a@host", "a", []]]' heaps
        shows "map([.pid, .tenant]) == [[$holder_pid, \"a\"]]" clients --user=tenant:a
        shows 'map(.holders[0].tenant) == ["a"]' buffers --heap=base
        assert_contains "$(shmctl clients)" tenant:a
        assert_contains "$(shmctl --socket="$socket" status)" "You: tenant:a,"
        wait_until shows '.[0].n_clients == 1' tenants
        run 0 shmctl metrics
        assert_contains "$out" 'shmd_tenant_clients{tenant="a"} 1'
        assert_contains "$out" 'shmd_heap_used_bytes{heap="tenant:a@host",device="host"} 6'
}

test_doctor_expects_no_administrator_in_a_tenant() {
        start_daemon
        shmctl --socket="$(shmctl create-tenant a)" doctor --json >findings.json || true
        assert_equal "$(jq -c 'map(select(.check == "namespaces" and (.finding | test("tenant"))) |
                .result)' findings.json)" '["ok"]'
}

test_an_own_heap_that_is_not_there_yet_is_explained() {
        start_daemon
        socket=$(shmctl create-tenant a)
        echo hello >file
        run 1 shmctl load net file --heap=tenant:a@host
        assert_contains "$err" "through that tenant's socket"
        run 0 shmctl --socket="$socket" load net file
        run 0 shmctl load other file --heap=tenant:a@host
}

test_a_configured_tenant_keeps_its_settings() {
        printf '[Tenant a]\nQuota=host=8M\n' >shmd.conf
        start_daemon
        run 0 shmctl create-tenant a --quota=host=1G
        assert_contains "$err" "keeps the settings"
        shows '.[0] | .configured and .quotas == {host: 8388608}' tenants

        printf '[Tenant a]\nQuota=8M\n' >shmd.conf
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" 'shmd.conf:2: Quota=: "8M" is not a quota'
}

test_sockets_take_a_quarter_of_the_descriptors_at_most() {
        ulimit -n 128
        for i in {1..32}; do
                echo "[Tenant t$i]"
        done >shmd.conf
        start_daemon
        shows 'length == 32' tenants
        run 1 shmctl create-tenant more
        assert_contains "$err" LimitNOFILE=
}

run_tests
