#!/bin/bash
# SPDX-License-Identifier: MIT
# Channels, in their own listing and in usage, top and metrics.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/common.sh"

M=$((1 << 20))
declare -A pids inputs outputs

# start_end NAME HEAP KIND CHANNEL
start_end() {
        start_tenant "$1" "channel $2 $3 $4"
        pids[$1]=$holder_pid inputs[$1]=$to_holder outputs[$1]=$from_holder
}

# order NAME COMMAND...
order() {
        to_holder=${inputs[$1]} from_holder=${outputs[$1]} holder_answers ok "${@:2}"
}

# The detector has stopped after its first frame.
start_pipeline() {
        start_daemon
        shmctl create-heap video
        start_end camera video send raw
        start_end viewer video latest raw
        start_end detector video every raw
        order camera send 4
        order detector receive 1
        order viewer receive 1
}

test_the_receiver_that_holds_the_sender_up_is_named() {
        start_pipeline
        shows "map([.name, .heap, .slot_size, .n_slots, .n_sent, .state, .sender.pid]) ==
                [[\"raw\", \"video\", $M, 4, 4, \"open\", ${pids[camera]}]]" channels
        shows ".[0].receivers | map([.pid, .kind, .behind, .held, .holds_up]) ==
                [[${pids[viewer]}, \"latest\", 0, 1, false],
                 [${pids[detector]}, \"every\", 3, 1, true]]" channels

        run 0 env COLUMNS=200 shmctl channels
        assert_equal "$(tr -s ' ' <<<"$out")" "NAME HEAP SLOTS SENT SENDER RECEIVER KIND BEHIND HELD HOLDS UP
raw video 4x1M 4 camera[${pids[camera]}] viewer[${pids[viewer]}] latest 0 1 -
raw video 4x1M 4 camera[${pids[camera]}] detector[${pids[detector]}] - 3 1 yes

1 channel listed."
        assert_fits "$(COLUMNS=80 shmctl channels)"
        assert_contains "$(shmctl top | tr -s ' ')" \
                "raw video 4x1M - camera[${pids[camera]}] detector[${pids[detector]}] 4"

        order detector close
        shows '.[0].receivers | map(.holds_up) == [false]' channels
}

test_a_pool_holds_the_sender_up_together() {
        start_daemon
        start_end sender @host send jobs
        start_end first @host shared jobs
        start_end second @host shared jobs
        order sender send 3
        order first receive 1
        order second receive 2
        shows '.[0].receivers | map([.behind, .held, .holds_up]) == [[0, 1, false], [0, 2, false]]' \
                channels
        order sender send 1
        shows '.[0].receivers | map([.kind, .behind, .holds_up]) ==
                [["shared", 1, true], ["shared", 1, true]]' channels
        assert_contains "$(shmctl top | tr -s ' ')" "second[${pids[second]}] 4"
}

test_it_tells_how_the_sender_ended() {
        start_daemon
        assert_equal "$(shmctl channels)" "No channels."
        start_end first @host send frames
        shows '.[0].receivers == []' channels
        assert_contains "$(shmctl channels)" "first[${pids[first]}]"
        start_end receiver @host every frames
        order first close
        shows 'map([.state, .sender]) == [["closed", null]]' channels
        start_end second @host send frames
        kill -KILL "${pids[second]}"
        wait_until shows 'map([.state, .sender]) == [["died", null]]' channels
        assert_contains "$(shmctl channels)" died
        order receiver close
        shows '. == []' channels
}

test_rows_are_selected_and_sorted() {
        start_pipeline
        start_end other @host send 'a "quoted" name'
        names() { shmctl channels --json "$@" | jq -r 'map(.name[:3]) | join(",")'; }

        assert_equal "$(names)" 'raw,a "'
        assert_equal "$(names --sort=name)" 'a ",raw'
        assert_equal "$(names --sort=heap --reverse)" 'raw,a "'
        assert_equal "$(names --heap=video)" raw
        assert_equal "$(names --pid="${pids[viewer]}")" raw
        assert_equal "$(names --pid="${pids[other]}" --user="$UID" --device=host)" 'a "'
        assert_equal "$(names --min-size=4M)" 'raw,a "'
        assert_equal "$(names --min-size=1G)$(names --min-age=1h)" ""
        run 1 shmctl channels --heap=missing
        run 1 shmctl channels --device=ascend:63

        assert_contains "$(shmctl metrics)" 'shmd_channel_receivers{channel="a \"quoted\" name",'
        if command -v promtool >/dev/null; then shmctl metrics | promtool check metrics; fi
}

test_usage_and_metrics_count_it_once() {
        start_pipeline
        order camera alloc video 1000 1
        size=$(shmctl channels --json | jq '.[0].size')
        shows ".[0].reserved == $(shmctl usage --json | jq 'map(.size) | add')" heaps
        shows "map(select(.kind != \"slack\") | [.kind, .channel.name, .size, (.holders | length)]) ==
                [[\"channel\", \"raw\", $size, 3], [\"client\", null, 1024, 1]]" usage
        assert_contains "$(COLUMNS=200 shmctl usage)" "raw, open in camera[${pids[camera]}]"

        assert_equal "$(shmctl metrics |
                sed -n 's/^shmd_channel_\(.*\){channel="raw",heap="video",device="host"}/\1/p')" "slots 4
reserved_bytes $size
frames_total 4
senders 1
receivers 2
kept_slots 4"
}

test_top_shows_the_rate() {
        start_daemon
        start_end camera @host send raw
        start_end viewer @host latest raw
        shmctl top --delay=50ms --iterations=1000 >top.out &
        sends_are_seen() {
                order camera send 100
                awk '$1 == "raw" && $4 + 0 > 0 { seen = 1 } END { exit !seen }' top.out
        }
        wait_until sends_are_seen
}

test_other_users_do_not_see_it() {
        other=(setpriv --reuid=54321 --regid=54321 --clear-groups)
        "${other[@]}" shmctl --version || skip "cannot run shmctl as another user"
        start_pipeline
        for verb in channels usage top metrics; do
                run 0 "${other[@]}" shmctl $verb
                assert_lacks "$out" raw
                assert_lacks "$out" video
                assert_lacks "$out" camera
        done
        run 1 "${other[@]}" shmctl channels --heap=video
}

run_tests
