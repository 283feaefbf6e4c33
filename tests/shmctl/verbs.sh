#!/bin/bash
# SPDX-License-Identifier: MIT
# The command line, the listings, and the verbs that administer.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

test_every_verb_has_help_and_a_manual_entry() {
        run 0 shmctl --help
        assert_fits "$out"
        verbs=$(sed -n '/^Verbs:/,/^$/s/^  \([a-z-]*\).*/\1/p' <<<"$out")
        assert_contains "$verbs" create-heap
        manual=$(<"$source_tree/man/shmctl.1")
        for verb in $verbs; do
                run 0 shmctl "$verb" --help
                assert_contains "$out" "Usage: shmctl [OPTIONS] $verb"
                assert_fits "$out"
                assert_contains "$manual" ".It Cm $verb"
                while read -r option; do
                        assert_contains "$manual" "Fl ${option#-}"
                done < <(grep -o -e '--[a-z-]*' <<<"$out")
        done
}

test_wrong_usage_gives_2() {
        while IFS='|' read -r words complaint; do
                # shellcheck disable=SC2086 # several words
                run 2 shmctl $words
                assert_contains "$err" "$complaint"
                assert_equal "$out" ""
        done <<'END'
heep|no verb "heep"
--colour|no option --colour
heaps -x|no option -x
--json=yes|--json takes no value
buffers --heap|--heap needs a value
buffers --heap=|--heap needs a value
heaps --guard|heaps has no option --guard
put|FILE is missing
get a b c d e|get takes 1 argument
drop 12x|must be a number
drop 12 --unclaimed|not both
drop 12 --heap=h|goes with --unclaimed
create-heap a --max-size=1,5G|ambiguous
create-heap a --max-size=0|nobody can use
create-heap a --mode=0|nobody can use
create-heap a --mode=rw|not a mode
buffers --sort=name|none of id, size
clients --sort=label|none of size, age
buffers --kept-by=magic|none of client, token, set
buffers --min-age=1,5h|not a time
buffers --min-age=1e9|not a time
buffers --min-age=99999999999999999d|not a time
clients --pid=-1|not a number
clients --user=no-such-user|no-such-user
top --delay=0|keep the daemon busy
metrics --json|metrics has no option --json
top --json|status, devices, heaps and usage have
END
        run 2 shmctl $'\e[2J'
        assert_lacks "$err" $'\e'
}

test_no_daemon_gives_1() {
        run 1 shmctl --json heaps
        assert_contains "$err" "$SHMD_SOCKET"
        assert_equal "$out" ""
}

test_status_is_the_default_and_options_go_anywhere() {
        start_daemon
        run 0 shmctl
        assert_contains "$out" "pid $daemon_pid,"
        assert_fits "${out/$SHMD_SOCKET/}"
        version=$(shmctl --version)
        shows ".pid == $daemon_pid and .keeper_pid != .pid and .version == \"${version#* }\""

        run 0 env SHMD_SOCKET=/nonexistent POSIXLY_CORRECT=1 shmctl heaps --socket "$SHMD_SOCKET" --json
        assert_equal "$out" "[]"
        run 1 bash -c 'shmctl heaps >/dev/full'
        assert_contains "$err" "No space left"
}

test_heaps_come_and_go() {
        start_daemon
        shows '.name == "video" and .device == "host" and .max_size == 1572864 and .mode == 416 and
                .uid == 1234 and .gid == 5678 and .guard and .trust_readers and (.fabric | not)' \
                create-heap video --device=host --max-size=1.5M --mode=0640 --owner=1234 \
                --group=5678 --guard --trust-readers
        run 1 shmctl create-heap video
        run 1 shmctl create-heap other --device=ascend:63
        run 1 shmctl create-heap other --owner=no-such-user

        token=$(echo hello | shmctl put --heap=video -)
        shows 'length == 1 and (.[0] | .used == 6 and .n_buffers == 1 and .reserved > 0)' heaps
        run 1 shmctl remove-heap video
        shmctl revoke "$token"
        run 0 shmctl remove-heap video
        assert_equal "$out" ""
        shows '. == []' heaps
}

test_heaps_have_usage_bars() {
        start_daemon
        for heap in empty half full; do
                shmctl create-heap $heap --max-size=20M
        done
        truncate -s 10M half
        truncate -s 20M full
        shmctl put --heap=half half >/dev/null
        shmctl put --heap=full full >/dev/null

        run 0 shmctl heaps --no-legend
        assert_equal "$(awk '{ print $1, $6, $8, $9 }' <<<"$out" | sort)" "empty 0B 20M ..........
full 20M 20M ##########
half 10M 20M #####....."
        run 0 env LC_ALL=C.UTF-8 shmctl heaps
        assert_contains "$out" "█████·····"
        assert_contains "$out" "3 heaps listed."
        assert_lacks "$out" $'\e'
}

test_buffers_say_what_keeps_them_alive() {
        start_daemon
        shmctl create-heap video
        echo hello | shmctl put --label='a "b" ü' - >/dev/null
        holder_start holder
        holder_answers ok alloc video 5000
        id=$answer
        holder_answers ok export

        shows "length == 1 and (.[0] | .id == $id and .heap == \"video\" and .size == 5000 and
                .n_tokens == 1 and .holders == [{ kind: \"client\", pid: $holder_pid, uid: $EUID,
                name: \"holder\", process: $(jq -R . "/proc/$holder_pid/comm"),
                unit: .holders[0].unit, n_writable: 1, n_read_only: 0 }])" buffers --heap=video
        shows 'any(.["label"] == "a \"b\" ü" and .holders == [{ kind: "tokens", count: 1 }])' buffers
        shows "any(.pid == $holder_pid and .uid == $EUID and .name == \"holder\" and
                .n_buffers == 1 and .size == 5000)" clients

        holder_answers ok export-once
        run 0 shmctl buffers
        assert_contains "$out" "holder[$holder_pid], 1 token"
        run 1 shmctl buffers --heap=missing
}

test_tables_fit_the_terminal() {
        start_daemon
        long=$(printf 'x%.0s' {1..63})
        shmctl create-heap "$long" --guard --trust-readers --mode=0660 --owner=1234567 --group=7654321
        echo hello | shmctl put --heap="$long" --label="$long$long$long" - >/dev/null
        for verb in devices heaps "heap $long" buffers clients usage top; do
                # shellcheck disable=SC2086 # several words
                run 0 env COLUMNS=80 shmctl $verb
                assert_fits "$out"
        done
        # A pipe gets each row whole.
        run 0 shmctl buffers --no-legend
        assert_contains "$out" " $long$long$long "
}

test_colour_is_for_terminals() {
        command -v script >/dev/null || skip "script(1) is not installed"
        start_daemon
        run 0 env TERM=xterm script -qec 'shmctl clients' /dev/null
        assert_contains "$out" $'\e['
        run 0 env TERM=xterm NO_COLOR=1 script -qec 'shmctl clients' /dev/null
        assert_contains "$out" shmctl
        assert_lacks "$out" $'\e'
}

test_revoke_and_drop() {
        start_daemon
        token=$(echo hello | shmctl put -)
        assert_equal "$(shmctl get $' \t'"$token"$'\r\n')" hello
        run 0 shmctl revoke - <<<$'\r\n\n'" $token "
        run 1 shmctl revoke "$token"
        assert_lacks "$err" "$token"

        holder_start holder
        holder_answers ok alloc @host 10
        id=$answer
        holder_answers ok export
        holder_answers ok export-once
        shows ". == { id: $id, n_revoked: 2 }" drop "$id"
        run 1 shmctl get "$answer"
        holder_answers ok verify
        run 1 shmctl drop 1

        holder_answers ok export-once
        shows '. == { n_revoked: 1, n_left: 0 }' drop --heap=@host --unclaimed
        run 1 shmctl get "$answer"
        run 1 shmctl drop --heap=nowhere --unclaimed
}

test_check_finds_an_overrun() {
        start_daemon
        shmctl create-heap whole --guard
        echo hello | shmctl put --heap=whole - >/dev/null
        echo hello | shmctl put - >/dev/null
        holder_start holder
        holder_answers ok guard @host 1001
        id=$answer
        run 0 shmctl check
        assert_equal "$out" "2 guarded buffers checked, 0 damaged."

        holder_answers ok overrun
        run 1 shmctl check
        assert_contains "$out" "$id"
        run 1 shmctl check --json
        assert_equal "$(jq -c 'map(select(.damage) | [.id, (.damage | .n_bytes, .first, .last)])' \
                <<<"$out")" "[[$id,1,1001,1001]]"
        shows 'length == 1 and .[0].damage == null' check --heap=whole
}

test_devices_tell_when_the_whitelist_is_off() {
        use_simulator 910b
        printf '[Device ascend]\nNoWhitelist=yes\n' >shmd.conf
        start_daemon
        wait_until shows 'length > 1 and all(.state == "ready")' devices
        run 0 shmctl devices
        assert_contains "$out" "access: any process that can open the card"
}

test_devices_tell_promises_and_failures() {
        use_simulator gva-v2
        ascend-simctl fail halMemAlloc:device=6
        printf '[Device host]\nCapacity=64M\n' >shmd.conf
        start_daemon
        wait_until shows 'length == 5 and all(.state != "opening")' devices

        shows '(.[] | select(.name == "host") | .capacity == 67108864 and .promises.guards_fault) and
                (.[] | select(.name == "ascend:0") | .route == "legacy" and .free > 0 and
                (.promises.guards_fault | not))' devices
        run 0 shmctl devices
        for part in Ascend910B3 legacy V2 "guards: canary only" "guards: fault and canary" \
                "ascend:0, ascend:1, ascend:3" "failed: " halMemAlloc; do
                assert_contains "$out" "$part"
        done
        assert_fits "$(grep -v 'failed: ' <<<"$out")"
}

test_the_sample_configuration_is_valid_uncommented() {
        # Without the names of accounts that do not exist here.
        sed -E 's/^#([[A-Z])/\1/; s/^(AdminGroup|Owner|Group)=.*/\1=0/' \
                "$source_tree/systemd/shmd.conf" >sample.conf
        assert_contains "$(<sample.conf)" $'\n[Heap weights]\nDevice=host'
        shmd --check-config --config=sample.conf
}

run_tests
