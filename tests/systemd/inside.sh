#!/bin/bash
# SPDX-License-Identifier: MIT
# Runs as a service in the container that boot.sh starts. Each test begins with a fresh daemon, in
# which alice has put a file and has a client that holds a buffer.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/systemd/common.sh
. /opt/test/common.sh

# Written out, because operators' queries depend on their never changing.
heap_created=MESSAGE_ID=1c8d47b2f0a94e65937e6b0d4a2f85c3
refused=MESSAGE_ID=f05a83d6e2b74c19865d7c41b0e9a23f
client_gone=MESSAGE_ID=8d2e6b19c4f347a0a9385fd7e61c0b42
guard_damaged=MESSAGE_ID=b92f04e7d6a34581ac07b8d3e15f6c29
keeper_lost=MESSAGE_ID=d17b5e38a2c9460f83e4b06f92a5c7d1

ldconfig
systemd-sysusers 2>/dev/null
cp "$CONFIG" /opt/test/installed.conf

# This test's entries, as one JSON array.
entries() {
        journalctl --sync
        # With matches, --after-cursor would skip the first of them.
        journalctl --cursor="$cursor" --all --output=json "$@" | jq --slurp .
}

journal_has() {
        [[ $(entries "$@") != "[]" ]]
}

set_up() {
        trap 'journalctl --after-cursor="${cursor-}" --no-pager >journal.log; kill_jobs' EXIT
        systemctl stop shmd.socket shmd.service shmd-keeper.service
        rm -rf /run/systemd/system/shmd.service.d "$CONFIG".d/*
        cp /opt/test/installed.conf "$CONFIG"
        systemctl daemon-reload
        echo "A test begins." | systemd-cat --identifier=test
        journalctl --sync
        cursor=$(journalctl --lines=1 --output=json | jq -r .__CURSOR)

        systemctl start shmd
        put_and_hold
}

tear_down() {
        assert_lacks "$(entries)" "$token"
}

test_users_share_a_file() {
        "${bob[@]}" shmctl get "$token" --output=copy
        cmp copy "$sample"
        run 1 "${bob[@]}" shmctl put --heap=frames "$sample"
        run 1 "${alice[@]}" shmctl create-heap mine

        own=$("${bob[@]}" shmctl put "$sample")
        "${bob[@]}" shmctl get "$own" | cmp - "$sample"
        run 1 "${alice[@]}" shmctl get "$own"
        assert_lacks "$(entries)" "$own"
}

test_clients_are_shown_with_their_units() {
        shows 'map(.unit) == ["test.service"]' clients --pid="$holder_pid"
        shows "map(.id) == [$held]" buffers --unit=test
        # This shmctl lists itself, under a name that has an escape in it.
        run 0 systemd-run --quiet --wait --unit='a\x2db' \
                --property=StandardOutput=file:/run/clients \
                "$(command -v shmctl)" clients --no-legend --unit='a\x2db'
        assert_contains "$(</run/clients)" ' a\x2db.service'
}

test_the_units_are_valid_and_unprivileged() {
        run 0 systemd-analyze verify --man=no shmd.socket shmd.service shmd-keeper.service
        assert_equal "$out$err" ""
        for unit in shmd shmd-keeper; do
                status=$(<"/proc/$(property $unit MainPID)/status")
                assert_contains "$status" $'Uid:\t'"$(id -u shmd)"$'\t'
                assert_contains "$status" $'CapBnd:\t0000000000000000'
        done
        [[ -n $(property shmd StatusText) ]]
        test -S /run/shmd-keeper/keeper.sock
        run 1 "${alice[@]}" test -e /run/shmd-keeper/keeper.sock
}

test_the_front_end_is_sandboxed() {
        run 0 systemd-analyze security shmd.service
        exposure=$(sed -n 's/.*Overall exposure level.*: \([0-9.]*\) .*/\1/p' <<<"$out")
        jq -en "$exposure <= 2.0"
}

test_the_keeper_stays_in_the_hosts_namespaces() {
        for kind in mnt pid user; do
                assert_equal "$(readlink "/proc/$keeper/ns/$kind")" "$(readlink "/proc/1/ns/$kind")"
        done
}

test_installing_again_keeps_the_configuration() {
        assert_equal "$(tail -n 1 "$CONFIG")" "# edited"
}

test_the_journal_has_fields_and_ids() {
        holders=(SHMD_CLIENT_UID=1000 SHMD_CLIENT_PID="$holder_pid")

        wait_until journal_has "$heap_created" SHMD_HEAP=frames SHMD_DEVICE=host
        # She has allocated twice, which is not worth an entry.
        assert_equal "$(entries SHMD_CLIENT_UID=1000)" "[]"

        holder_answers EDQUOT alloc frames 300000000
        wait_until journal_has "$refused" SHMD_HEAP=frames "${holders[@]}"

        holder_answers ok guard frames 1001
        damaged=$answer
        holder_answers ok overrun
        kill -KILL "$holder_pid"
        wait_until journal_has "$client_gone" "${holders[@]}"
        wait_until journal_has "$guard_damaged" SHMD_HEAP=frames SHMD_BUFFER="$damaged"
}

test_the_journal_explains_its_messages() {
        journalctl --update-catalog
        wait_until journal_has "$heap_created"
        assert_contains "$(journalctl --catalog "$heap_created")" "Defined-By: shmd"
}

# doctor_finds STATUS FILTER [WRAPPER...]
doctor_finds() {
        run "$1" "${@:3}" shmctl --json doctor
        jq -e "$2" <<<"$out" || fail "$2 does not hold for $out"
}

test_the_doctor_tells_a_healthy_service_from_a_stopped_one() {
        healthy='map(select(.check == "units" and .result == "ok")) | length == 3'
        doctor_finds 0 "$healthy"
        doctor_finds 0 "$healthy" "${alice[@]}"

        systemctl stop shmd.socket shmd.service
        doctor_finds 1 'map(select(.result == "failed")) | any(.check == "socket") and
                any(.check == "units") and any(.remedy | contains("systemctl start shmd"))'
}

test_a_drop_in_applies_once_shmd_can_read_it() {
        install -m 600 <(printf '[Heap extra]\nMaxSize=64M\n') "$CONFIG.d/extra.conf"
        doctor_finds 1 'any(.check == "configuration" and
                (.finding | contains("as the user shmd")))'

        chmod 644 "$CONFIG.d/extra.conf"
        systemctl reload shmd
        shows 'any(.name == "extra")' heaps
}

test_enabling_the_service_enables_the_socket() {
        systemctl stop shmd.socket shmd.service
        systemctl enable --now shmd
        "${alice[@]}" shmctl status
        systemctl is-enabled shmd.socket
        systemctl disable shmd
}

test_the_socket_starts_the_service() {
        systemctl stop shmd.service
        wait_until test ! -d "/proc/$keeper"
        "${alice[@]}" shmctl status
        systemctl is-active shmd
        systemctl is-active shmd-keeper
}

test_restart_loses_nothing() {
        for _ in 1 2; do
                front=$(property shmd MainPID)
                systemctl restart shmd
                has_new_process shmd "$front"
                assert_nothing_lost
        done
        systemctl daemon-reexec
        assert_nothing_lost
}

test_sigkill_loses_nothing() {
        # More often than systemd's default limit allows.
        for _ in 1 2 3 4 5 6 7; do
                front=$(property shmd MainPID)
                kill -KILL "$front"
                holder_answers ok verify
                wait_until has_new_process shmd "$front"
        done
        assert_nothing_lost
}

test_a_watchdog_time_out_loses_nothing() {
        [[ $(property shmd WatchdogUSec) == 30s ]]
        mkdir /run/systemd/system/shmd.service.d
        printf '[Service]\nWatchdogSec=2s\nLimitCORE=0\n' >/run/systemd/system/shmd.service.d/t.conf
        systemctl daemon-reload
        systemctl restart shmd
        front=$(property shmd MainPID)

        # A healthy daemon reports in.
        reported=$(property shmd WatchdogTimestampMonotonic)
        has_reported() { [[ $(property shmd WatchdogTimestampMonotonic) != "$reported" ]]; }
        wait_until has_reported
        assert_equal "$(property shmd MainPID)" "$front"

        kill -STOP "$front"
        holder_answers ok verify
        wait_until has_new_process shmd "$front"
        journal_has UNIT_RESULT=watchdog UNIT=shmd.service
        assert_nothing_lost
}

test_reload_applies_a_good_file_and_refuses_a_wrong_one() {
        front=$(property shmd MainPID)
        printf '[Heap weights]\nMaxSize=64M\nOwner=bob\n' >"$CONFIG"
        systemctl reload shmd
        shows 'any(.name == "weights" and .max_size == 67108864 and .uid == 1001)' heaps

        printf '[Heap weights]\nMaxSize=32M\nOwnr=alice\n' >"$CONFIG"
        run 1 systemctl reload shmd
        wait_until journal_has --grep='shmd.conf:3.*Ownr'
        # Only the running daemon can tell that this one is wrong.
        printf '[Heap weights]\nMaxSize=32M\n[Heap frames]\nDevice=cuda:0\n' >"$CONFIG"
        run 1 systemctl reload shmd
        shows 'any(.name == "weights" and .max_size == 67108864 and .uid == 1001)' heaps
        assert_equal "$(property shmd MainPID)" "$front"
        assert_nothing_lost
}

test_a_restart_with_a_wrong_file_loses_nothing() {
        echo 'Nonsense=1' >"$CONFIG"
        run 1 systemctl restart shmd
        cp /opt/test/installed.conf "$CONFIG"
        wait_until has_new_process shmd 0
        assert_nothing_lost
}

test_a_new_binary_takes_over() {
        binary=$(command -v shmd)
        cp "$binary" "$binary.new"
        mv "$binary.new" "$binary"
        systemctl restart shmd

        assert_equal "$(readlink "/proc/$(property shmd MainPID)/exe")" "$binary"
        assert_equal "$(readlink "/proc/$keeper/exe")" "$binary"
        assert_nothing_lost
}

test_a_bind_mount_of_the_folder_outlasts_everything() {
        mkdir /run/mounted
        mount --bind /run/shmd /run/mounted
        systemctl restart shmd
        shmctl --socket=/run/mounted/shmd.sock get "$token" | cmp - "$sample"

        systemctl stop shmd.socket shmd.service shmd-keeper.service
        systemctl start shmd
        shmctl --socket=/run/mounted/shmd.sock status
        umount /run/mounted
}

test_a_tenants_folder_outlasts_everything() {
        local inside=("${bob[@]}" shmctl --socket=/run/pod/shmd.sock)

        assert_equal "$(shmctl create-tenant team --quota=host=64M)" /run/shmd-tenants/team/shmd.sock
        run 1 "${bob[@]}" shmctl --socket=/run/shmd-tenants/team/shmd.sock status
        mkdir /run/pod
        mount --bind -o ro /run/shmd-tenants/team /run/pod
        own=$("${inside[@]}" put "$sample")
        wait_until journal_has SHMD_TENANT=team SHMD_HEAP=tenant:team@host
        systemctl restart shmd
        "${inside[@]}" get "$own" | cmp - "$sample"

        systemctl stop shmd.socket shmd.service shmd-keeper.service
        systemctl start shmd
        "${inside[@]}" put "$sample"
        shows 'any(.name == "tenant:team@host" and .max_size == 67108864)' heaps
        umount /run/pod
        wait_until shmctl remove-tenant team
}

test_the_service_recovers_from_the_keepers_death() {
        kill -KILL "$keeper"
        wait_until has_new_process shmd-keeper "$keeper"
        wait_until shows ".keeper_pid == $(property shmd-keeper MainPID)" status

        holder_answers ESTALE verify
        run 1 "${alice[@]}" shmctl get "$token"
        holder_answers ok alloc @host 100000
        ((answer > held))
        holder_answers ok verify
        assert_equal "$(entries "$keeper_lost" | jq length)" 1
}

test_a_keeper_that_dies_with_a_wrong_file_comes_back_once_it_is_mended() {
        front=$(property shmd MainPID)
        echo 'Nonsense=1' >"$CONFIG"
        kill -KILL "$keeper"
        wait_until journal_has --grep='shmd.conf:1.*Nonsense'
        wait_until journal_has --grep='Waiting for a keeper'

        cp /opt/test/installed.conf "$CONFIG"
        wait_until has_new_process shmd-keeper "$keeper"
        wait_until shows ".pid == $front and .keeper_pid == $(property shmd-keeper MainPID)" status
        holder_answers ok alloc @host 100000
}

test_stop_frees_everything() {
        # Only a descriptor or a mapping keeps a segment, and the holder has one of the latter.
        segment_holders() { grep -ls memfd:shmd /proc/[0-9]*/maps || true; }
        # Its lock file, for forks, is empty.
        segment_descriptors() {
                find /proc/[0-9]*/fd -lname '/memfd:shmd*' ! -lname '/memfd:shmd-locks *' \
                        2>/dev/null || true
        }
        [[ -n $(segment_descriptors) ]]

        systemctl stop shmd
        [[ ! -d /proc/$keeper ]]
        assert_equal "$(segment_descriptors)" ""
        assert_equal "$(segment_holders)" "/proc/$holder_pid/maps"
        assert_equal "$(property shmd Result) $(property shmd-keeper Result)" "success success"

        systemctl start shmd
        shows '. == []' buffers
        run 1 "${alice[@]}" shmctl get "$token"
        holder_answers ESTALE verify
}

# Waiting connections start the service again as soon as it has stopped.
keep_busy() {
        for _ in 1 2; do
                while true; do shmctl status || true; done &>/dev/null &
        done
}

test_stop_ends_the_keeper_although_clients_are_busy() {
        keep_busy
        for _ in 1 2 3 4 5; do
                systemctl stop shmd
                systemctl start shmd
                has_new_process shmd-keeper "$keeper"
                keeper=$(property shmd-keeper MainPID)
        done
        shows '. == []' buffers
        holder_answers ESTALE verify
        assert_equal "$(entries "$keeper_lost")" "[]"
}

# As the message about an unreadable state advises.
test_stop_ends_the_keeper_of_a_front_end_that_cannot_start() {
        mkdir /run/systemd/system/shmd.service.d
        printf '[Service]\nExecStart=\nExecStart=/bin/sh -c "exit 78"\n' \
                >/run/systemd/system/shmd.service.d/t.conf
        systemctl daemon-reload
        systemctl restart --no-block shmd
        keep_busy
        is_pausing() { [[ $(property shmd ExecMainStatus) == 78 ]]; }
        wait_until is_pausing
        assert_equal "$(property shmd-keeper MainPID)" "$keeper"

        systemctl stop shmd
        [[ ! -d /proc/$keeper ]]
}

test_restarts_lose_nothing_although_clients_are_busy() {
        keep_busy
        for command in "restart shmd" "try-restart shmd" "restart shmd.socket" \
                "kill --kill-who=main shmd"; do
                front=$(property shmd MainPID)
                # shellcheck disable=SC2086 # several words
                systemctl $command
                wait_until has_new_process shmd "$front"
                assert_nothing_lost
        done
}

run_tests
