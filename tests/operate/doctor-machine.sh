#!/bin/bash
# SPDX-License-Identifier: MIT
# shmctl doctor, on a machine that each test makes up: /dev and /run are its own, the cards' nodes
# are plain files, and the driver is the simulator. That takes root.
# shellcheck disable=SC2317 # run_tests calls the tests by name

if [[ ${1-} != inside || $$ != 1 ]]; then
        if ((EUID != 0)) || ! unshare --mount --pid --fork --mount-proc true; then
                echo "this takes root, and namespaces"
                exit 77
        fi
        if [[ -e /usr/local/Ascend ]] ||
                PATH=$PATH:/sbin ldconfig -p | grep -q 'libcuda\.so\|libascend_hal'; then
                echo "a real driver is installed"
                exit 77
        fi
        # The tests share the mount namespace of pid 1, as a host's processes do.
        exec unshare --mount --pid --kill-child --mount-proc "$0" inside
fi

# shellcheck source=tests/operate/findings.sh
. "$(dirname "$0")/findings.sh"

alice=(setpriv --reuid=61001 --regid=61001 --clear-groups)
bob=(setpriv --reuid=61002 --regid=61002 --clear-groups)
alice_with_cards=(setpriv --reuid=61001 --regid=61001 --groups=61000)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
chmod 755 "$stage"
# Other users may be unable to reach the build tree.
cp -r daemon/shmd client/shmctl/shmctl tests/sim/{,cuda-}lib "$stage"
chmod -R a+rX "$stage"
PATH=$stage:$PATH
umask 022

touch "$stage/null"
mount --bind /dev/null "$stage/null"
mount -t tmpfs none /dev
touch /dev/null
mount --move "$stage/null" /dev/null
ln -s /proc/self/fd /dev/fd
mount -t tmpfs -o mode=755 none /run

set_up() {
        rm -rf /dev/davinci* /dev/hisi_hdc /dev/nvidia* /run/*
        export SHMD_SOCKET=$PWD/shmd.sock
}

add_cards() {
        export LD_LIBRARY_PATH=$stage/lib ASCEND_SIM_DIR=$PWD/sim ASCEND_SIM_DEVICES=0,1
        touch /dev/davinci{0,1,_manager} /dev/hisi_hdc
        chown 0:61000 /dev/davinci* /dev/hisi_hdc
        chmod 660 /dev/davinci* /dev/hisi_hdc
}

cards_are_ready() {
        shows 'map(select(.state == "ready")) | length == 3' devices
}

test_no_accelerator_is_no_failure() {
        start_pair
        examine
        finds_no_failure
        finds ok drivers 'no ascend card'
        finds ok permissions 'no accelerator'
        finds ok keeper "pid $keeper_pid " 'outlives'
        examine "${alice[@]}"
        finds_no_failure
}

test_sound_cards() {
        add_cards
        start_under "${alice_with_cards[@]}"
        wait_until cards_are_ready
        examine
        finds_no_failure
        finds ok devices 'ascend:1 is ready'
        finds ok drivers 'ascend libraries load'
        finds ok permissions 'the keeper may open 2 ascend cards'
        finds unchecked namespaces 'this is a container'
        examine "${alice_with_cards[@]}"
        finds_no_failure
        finds unchecked namespaces 'only root can see'
}

test_a_missing_broken_or_crashing_driver() {
        add_cards
        export LD_LIBRARY_PATH=$PWD
        start_daemon
        examine
        finds failed drivers 'libascend_hal.so is not in'
        finds failed devices 'this machine has such a card' libascend_hal.so

        echo 'not a library' >libascend_hal.so
        examine
        finds failed drivers "$PWD/libascend_hal.so does not load"
        ${CC:-cc} -shared -o libascend_hal.so -x c - \
                <<<'__attribute__((constructor)) void start(void) { __builtin_abort(); }'
        examine prlimit --core=0
        finds failed drivers SIGABRT

        rm /dev/davinci*
        examine prlimit --core=0
        finds warning drivers SIGABRT
        finds_no_failure
}

test_a_card_that_fails_to_open() {
        add_cards
        ASCEND_SIM_FAIL=aclrtSetDevice:device=1 start_daemon
        wait_until shows 'any(.state == "failed") and all(.state != "opening")' devices
        examine
        finds ok devices ascend:0
        finds failed devices ascend:1 aclrtSetDevice
}

test_device_permissions() {
        add_cards
        start_under "${alice[@]}"
        wait_until cards_are_ready
        examine
        finds ok permissions 'this process may open 2'
        finds failed permissions 'the keeper (user 61001) may not open /dev/davinci_manager' \
                'usermod -aG 61000 61001'
        examine "${bob[@]}"
        finds failed permissions 'this process (user 61002)' 'mode 0660' 'log in again'

        chmod 666 /dev/davinci{0,_manager} /dev/hisi_hdc
        chmod 600 /dev/davinci1
        examine "${bob[@]}"
        finds warning permissions 'this process' /dev/davinci1 udev
        finds_no_failure
        chmod 644 /dev/davinci0
        examine "${bob[@]}"
        finds failed permissions 'this process' /dev/davinci0

        rm /dev/hisi_hdc
        examine
        finds failed permissions '/dev/hisi_hdc does not exist'
        rm /dev/davinci*
        examine
        finds warning permissions 'no /dev/davinciN here'
}

test_nvidia_cards() {
        touch /dev/nvidia{0,ctl}
        chmod 666 /dev/nvidia*
        examine
        finds failed drivers libcuda.so.1
        finds failed permissions '/dev/nvidia-uvm does not exist' nvidia-modprobe

        install -m 666 /dev/null /dev/nvidia-uvm
        export LD_LIBRARY_PATH=$stage/cuda-lib CUDA_SIM_DIR=$PWD/sim
        unset CUDA_VISIBLE_DEVICES
        start_pair unshare --mount
        wait_until shows 'any(.name == "cuda:0" and .state == "ready")' devices
        examine "${alice[@]}"
        finds ok drivers 'cuda libraries load'
        finds ok permissions 'this process may open 1 cuda card'
        examine
        finds_no_failure
}

test_a_socket_that_keeps_a_user_out() {
        mkdir folder
        SHMD_SOCKET=$PWD/folder/shmd.sock
        start_under env
        chmod 600 "$SHMD_SOCKET"
        examine "${alice[@]}"
        finds failed socket "chmod a+rw $SHMD_SOCKET"
        chmod 700 folder
        examine "${alice[@]}"
        finds failed socket 'mode 0700' "chmod a+x $PWD/folder"
}

test_a_configuration_that_somebody_cannot_read() {
        start_under "${alice[@]}"
        chmod 600 shmd.conf
        examine
        finds failed configuration 'as the user 61001' 'Permission denied'
        chown 61001 shmd.conf
        examine
        finds ok configuration
        examine "${bob[@]}"
        finds unchecked configuration 'root can check it'
        finds_no_failure
}

test_a_keeper_in_its_own_mount_namespace() {
        add_cards
        start_pair unshare --mount
        examine
        finds failed namespaces 'mount namespace of its own' PrivateTmp=
}

test_a_daemon_in_its_own_pid_namespace() {
        add_cards
        ASCEND_SIM_PID=99999 start_under unshare --pid --kill-child
        wait_until shows 'any(.state == "failed")' devices
        examine
        finds failed namespaces 'pid namespace of its own' --pid=host
        finds warning namespaces 'root is an ordinary user'
        finds ok keeper 'ends with the front end'
}

test_a_daemon_in_its_own_user_namespace() {
        unshare --map-root-user true || skip "there are no user namespaces"
        start_under unshare --map-root-user
        examine
        finds warning namespaces 'another user namespace'
}

test_from_a_container() {
        start_daemon
        examine unshare --pid --fork --mount-proc
        finds_no_failure
        finds unchecked keeper 'cannot be seen'
        finds unchecked configuration
        finds unchecked limits 'the keeper'
}

test_too_few_addresses() {
        prlimit --as=$((64 << 30)) shmctl --version || skip "a sanitizer needs more addresses"
        start_pair prlimit --as=$((64 << 30))
        examine
        finds warning limits 'RLIMIT_AS of the keeper is 64 GiB'
        add_cards
        examine prlimit --as=$((64 << 30))
        finds failed limits 'RLIMIT_AS of the keeper' '8 TiB'
        finds failed limits 'RLIMIT_AS of this process' 'ulimit -v'
}

test_descriptors_that_have_run_out() {
        start_pair
        prlimit --pid="$keeper_pid" --nofile="$(find "/proc/$keeper_pid/fd/" -type l | wc -l)"
        examine
        finds failed limits 'the keeper has' 'descriptors open'
}

test_a_stopped_keeper() {
        start_pair
        kill -STOP "$keeper_pid"
        wait_until grep -q '^State:.T' "/proc/$keeper_pid/status"
        examine
        finds failed keeper "kill -CONT $keeper_pid"
}

# Both at once, since the doctor waits for an answer.
test_a_silent_front_end_without_a_keeper() {
        start_pair
        kill -KILL "$keeper_pid"
        wait_until grep -q 'is gone' shmd.log
        kill -STOP "$front_pid"
        examine
        finds failed socket 'no daemon has answered'
        finds failed socket "kill -CONT $front_pid"
        finds failed keeper "shmd --keeper --socket=$PWD/keeper.sock"
}

# units_are PROPERTY=VALUE...: has a stand-in for systemctl say so of every unit.
units_are() {
        mkdir -p /run/systemd/system
        printf '#!/bin/sh\necho "%s"\n' "$(printf '%s\n' "$@")" >systemctl
        chmod +x systemctl
        examine env PATH="$PWD:$PATH" SHMD_SOCKET=/run/shmd/shmd.sock
}

test_units() {
        units_are LoadState=not-found ActiveState=inactive
        finds failed socket 'systemctl start shmd'
        finds failed units 'shmd-keeper.service is not installed'
        units_are LoadState=masked
        finds failed units 'systemctl unmask shmd.socket'
        units_are LoadState=bad-setting
        finds failed units 'systemd-analyze verify shmd.service'
        units_are User=no-such-user LoadState=loaded ActiveState=activating
        finds failed units systemd-sysusers
        units_are LoadState=loaded ActiveState=activating SubState=auto-restart
        finds failed units '(auto-restart)' 'journalctl -xe -u shmd.service'
        units_are LoadState=loaded ActiveState=inactive UnitFileState=disabled NeedDaemonReload=yes
        finds failed units 'shmd.service is inactive'
        finds warning units 'systemctl enable shmd'
        finds warning units daemon-reload

        SHMD_SOCKET=/run/shmd/shmd.sock start_under env
        units_are LoadState=not-found
        finds_no_failure
        units_are LoadState=loaded ActiveState=active SubState=running UnitFileState=enabled
        finds ok units 'shmd.service is active (running)'

        printf '#!/bin/sh\necho "No bus." >&2\nexit 1\n' >systemctl
        examine env PATH="$PWD:$PATH" SHMD_SOCKET=/run/shmd/shmd.sock
        finds unchecked units 'No bus.'
}

run_tests
