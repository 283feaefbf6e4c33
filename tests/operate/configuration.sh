#!/bin/bash
# SPDX-License-Identifier: MIT
# The configuration as people write it, and drop-ins.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

clean='[Device host]
Capacity=1G
UserQuota=25%
[Heap frames]
Device=host
MaxSize=1536K
Mode=0640
Guard=yes'

stop_daemon() {
        tear_down
        unset daemon_pid
}

# Starts a daemon with standard input as its file, and demands the effect that $clean has.
means_the_same() {
        cat >shmd.conf
        start_daemon
        shows '.[0].capacity == 1073741824' devices
        shmctl put - <<<x >/dev/null
        shows 'map({ (.name | sub(".*@"; "@")): [.max_size, .mode, .guard] }) | add |
                .frames == [1572864, 416, true] and ."@host"[0] == 268435456' heaps
        stop_daemon
}

# refused TEXT PART...: TEXT, in which escapes count, is refused with all those parts.
refused() {
        local part

        printf '%b\n' "$1" >shmd.conf
        run 1 shmd --check-config --config=shmd.conf
        for part in "${@:2}"; do
                assert_contains "$err" "$part"
        done
}

# drop_in NAME TEXT
drop_in() {
        mkdir -p shmd.conf.d
        printf '%b\n' "$2" >"shmd.conf.d/$1"
}

# has_size HEAP BYTES
has_size() {
        shows "any(.name == \"$1\" and .max_size == $2)" heaps
}

test_every_form_means_the_same() {
        local form forms=(
                ''
                's/$/\r/'
                '1s/^/\xef\xbb\xbf/'
                's/^[^[]/    &/; s/^\[/\t&/'
                's/=/ =\t/; s/$/  /; s/\[\(.*\) \(.*\)\]/[ \1   \2 ]/; s/ /\xc2\xa0/'
                's/.*/\L&/'
                's/.*/\U&/; s/FRAMES/frames/'
                's/=\(.*\)/="\1"/; s/ frames/ "frames"/'
                "s/=\(.*\)/= '\1'# it's quoted/"
                "s/\$/ # don't; \"change\"/"
                's/$/\t; why = so/; s/]\t/]/'
        )

        for form in "${forms[@]}"; do
                echo "with $form"
                means_the_same < <(sed "$form" <<<"$clean")
        done
        means_the_same < <(printf %s "$clean")
        means_the_same < <(tr '\n' '\r' <<<"$clean")
}

test_all_forms_at_once() {
        means_the_same < <(printf '\xef\xbb\xbf%s\r\n' ' [DEVICE Host] ; RAM' &&
                printf '%s\r\n' '  capacity = "1 GiB" # all' '  userquota = 25 %' '' \
                        '[heap frames]' '  MAXSIZE = 1.5mb' "  mode='640'" && printf '\tguard = On')
}

test_a_value_arrives_whole() {
        local long

        printf -v long '%0300d' 7
        refused '[Device host]\nDeviceNode="a ;b #c" # d' '"a ;b #c" is not'
        refused "[Device host]\nDeviceNode=it's # a 'comment'" "\"it's\" is not"
        refused '[Heap a]\nMaxSize="1G' 'shmd.conf:2: MaxSize=' quote
        refused '[Heap a] MaxSize=1G' 'shmd.conf:1:' 'line of its own'
        printf '[Heap a]\nMaxSize=%sM\n' "$long" >shmd.conf
        start_daemon
        has_size a $((7 << 20))
}

test_the_nearest_word_is_suggested() {
        refused '[Heap a]\nMaxSise=1G' shmd.conf:2: MaxSise 'nearest is MaxSize='
        refused '[Heap a]\nmax_size=1G' 'nearest is MaxSize='
        refused '[Heap a]\nSize=1G' 'nearest is MaxSize='
        refused '[Heap a]\nGaurd=no' 'nearest is Guard='
        refused '[Heap a]\nGuardSamples=1' 'nearest is GuardSample='
        refused '[Daemon]\nAdminGrp=0' 'nearest is AdminGroup='
        refused '[Limits]\nMaxConnections=1' 'nearest is Connections='
        refused '[Device host]\nQuota=1G' 'nearest is UserQuota='
        refused '[Device ascend:1]\nRout=auto' 'nearest is Route='
        refused '\n[Deamon]' shmd.conf:2: '[Deamon]' 'nearest is Daemon'
        refused '[Heaps a]' 'nearest is Heap'
        refused '[Device acsend]' 'nearest kind is ascend'
        refused '[Daemon]\nDefaultDevice=hots' 'nearest kind is host'
        refused '[Device ascend]\nRoute=legasy' 'Route=' 'nearest is legacy'
        refused '[Device ascend]\nUserAccess=al' 'nearest is all'
}

test_with_nothing_near_all_are_listed() {
        refused '[Daemon]\nColour=red' 'use DefaultDevice=, AdminGroup=, GuardSample= or Bookkeeping='
        refused '[Unit]' 'use Daemon, Limits, Device, Heap, Tenant or Set'
        refused '[Device ascend]\nUserAccess=everybody' 'use node or all'
        refused '[Daemon]\nmaxsize=1G' 'MaxSize= belongs in [Heap NAME]'
        refused '[Device host]\nRoute=auto' 'Route= belongs in [Device ascend]'
        refused 'Tokens=1' 'before any [section]' 'Tokens= belongs in [Limits]'
        refused '[Heap]' 'needs a name'
        refused '[Limits alice]' 'takes no name'
}

test_ambiguous_numbers_are_refused() {
        refused '[Heap a]\nMaxSize=1,5G' shmd.conf:2: '"1,5G" is ambiguous' 1.5G
        refused '[Device host]\nCapacity=1,024M' ambiguous
        refused '[Limits]\nSetTables=1,5G' ambiguous
        refused '[Device host]\nUserQuota=12,5%' '"12,5%"' 12.5%
        refused '[Device host]\nCapacity=0.5' 'not a size'
        refused '[Heap a]\nMaxSize=1 024M' 'not a size'
        refused '[Heap a]\nMaxSize=' 'not a size'
        refused '[Limits]\nTokens=1.000' 'digits only'
}

test_drop_ins_follow_the_file_by_name() {
        printf '[Heap a]\nMaxSize=1M\nGuard=yes\n[Heap b]\nMaxSize=1M\n' >shmd.conf
        drop_in a.conf '[Heap c]\nMaxSize=5M'
        drop_in Z.conf '[Heap c]\nMaxSize=4M'
        drop_in 9-late.conf '[Heap a]\nMaxSize=3M'
        drop_in 10-early.conf '[Heap a]\nMaxSize=2M'
        for name in .hidden.conf a.conf~ a.conf.dpkg-old README; do
                drop_in "$name" nonsense
        done
        ln -s /dev/null shmd.conf.d/masked.conf
        mkfifo shmd.conf.d/pipe.conf

        run 0 shmd --check-config --config=shmd.conf --verbose
        assert_equal "$out" \
                "$(printf '%s\n' shmd.conf shmd.conf.d/{10-early,9-late,Z,a,masked,pipe}.conf)"
        start_daemon
        shows 'map({ (.name): [.max_size / 1048576, .guard] }) | add ==
                { a: [3, true], b: [1, false], c: [5, false] }' heaps
}

test_drop_ins_need_no_main_file() {
        mkdir shmd.conf.d
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" 'cannot open shmd.conf: No such file'

        drop_in a.conf '[Heap a]\nMaxSize=1M'
        shmd --socket="$SHMD_SOCKET" --config=shmd.conf 2>shmd.log &
        daemon_pid=$!
        wait_until has_size a $((1 << 20))
}

test_a_mistake_in_a_drop_in_names_it() {
        local role

        echo '[Heap a]' >shmd.conf
        drop_in a.conf '# The section of the file before is over.\nMaxSize=1M'
        run 1 shmd --check-config --config=shmd.conf
        assert_contains "$err" 'shmd.conf.d/a.conf:2: MaxSize= stands before'
        for role in --keeper --log-level=info; do
                run 78 shmd "$role" --socket=some.sock --config=shmd.conf
                assert_contains "$err" shmd.conf.d/a.conf:2:
        done

        # These two show only when all files are read.
        drop_in a.conf '[Heap a]\n\nFabric=yes'
        drop_in b.conf '[Heap a]\nMaxSize=1M'
        refused '[Heap a]' 'shmd.conf.d/a.conf:3: [Heap a] Fabric='
        drop_in a.conf '[Daemon]\nDefaultDevice=ascend:0'
        refused '[Heap a]\nMode=0640' 'shmd.conf:2: [Heap a] Mode='

        ln -sf nowhere shmd.conf.d/a.conf
        refused '' 'cannot open shmd.conf.d/a.conf'
        rm shmd.conf.d/a.conf
        mkdir shmd.conf.d/a.conf
        refused '' shmd.conf.d/a.conf 'Is a directory'
}

test_a_reload_reads_drop_ins() {
        printf '[Heap a]\nMaxSize=1M\n' >shmd.conf
        start_daemon
        drop_in a.conf '[Heap a]\nMaxSize=2M'
        kill -HUP "$daemon_pid"
        wait_until has_size a $((2 << 20))

        drop_in b.conf '[Heap a]\nMaxSize=3M\nOwnr=0'
        kill -HUP "$daemon_pid"
        wait_until grep -q 'Not reloading.*shmd.conf.d/b.conf:3: .*nearest is Owner=' shmd.log
        has_size a $((2 << 20))

        rm -r shmd.conf.d
        kill -HUP "$daemon_pid"
        wait_until has_size a $((1 << 20))
}

test_shmctl_reload_waits_for_the_result() {
        printf '[Heap a]\nMaxSize=1M\n' >shmd.conf
        start_daemon
        shmctl put --heap=a shmd.conf

        # A FIFO makes its reader wait, as a slow directory service would.
        rm shmd.conf && mkfifo shmd.conf
        shmctl reload &
        exec {fifo}>shmd.conf
        has_size a $((1 << 20))
        kill -0 $!
        printf '[Heap a]\nMaxSize=2M\n' >&$fifo
        exec {fifo}>&-
        wait $!
        has_size a $((2 << 20))

        rm shmd.conf
        printf '[Heap a]\nMaxSize=3M\nOwnr=0\n' >shmd.conf
        run 1 shmctl reload
        assert_contains "$err" shmd.conf:3
        printf '[Heap a]\nMaxSize=3M\nDevice=cuda:0\n' >shmd.conf
        run 1 shmctl reload
        assert_contains "$err" "cannot move"
        has_size a $((2 << 20))
}

test_the_keeper_reads_drop_ins() {
        use_simulator 910b
        touch shmd.conf
        drop_in a.conf '[Device ascend:3]\nRoute=legacy'
        shmd --keeper --socket=keeper.sock --config=shmd.conf 2>keeper.log &
        wait_until grep -q listening keeper.log
        shmd --attach=keeper.sock --socket="$SHMD_SOCKET" --config=/dev/null 2>shmd.log &
        wait_until shows 'any(.name == "ascend:3" and .route == "legacy")' devices
}

test_the_sample_is_right_with_its_settings_switched_on() {
        run 0 shmd --check-config --config="$source_tree/systemd/shmd.conf"
        sed -E 's/^#([A-Z[])/\1/; s/^((Admin)?Group|Owner)=.*/\1=0/' \
                "$source_tree/systemd/shmd.conf" >shmd.conf
        grep -q '^MaxSize=' shmd.conf
        run 0 shmd --check-config --config=shmd.conf
}

test_a_token_may_have_white_space_around_it() {
        local token

        start_daemon
        token=$(shmctl put - <<<contents)
        run 0 shmctl get $'\t '"$token"$' \r\n'
        assert_equal "$out" contents
        run 1 shmctl get "${token:0:20} ${token:20}"
        run 0 shmctl revoke $'\n'"$token"$'\r'
        run 1 shmctl get "$token"
}

run_tests
