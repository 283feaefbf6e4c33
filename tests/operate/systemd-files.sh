#!/bin/bash
# SPDX-License-Identifier: MIT
# The journal catalogue and the units, as far as they can be checked without booting systemd.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/shmctl/common.sh
. "$(dirname "$0")/../shmctl/common.sh"

catalog=$source_tree/systemd/shmd.catalog

# ids FILE
ids() {
        grep -oE '\b[0-9a-f]{32}\b' "$1" | sort
}

test_catalogue_and_manual_have_every_message_id() {
        ids "$source_tree/daemon/common/log.h" >logged
        assert_equal "$(uniq logged | wc -l)" \
                "$(grep -c 'define MESSAGE_' "$source_tree/daemon/common/log.h")"
        diff logged <(ids "$catalog")
        diff logged <(ids "$source_tree/man/shmd.8" | uniq)
}

test_catalogue_names_only_fields_that_are_logged() {
        local field

        grep -oE '@[A-Z_]+@' "$catalog" | tr -d @ | sort -u >fields
        while read -r field; do
                grep -q "\"$field=" "$source_tree/daemon/common/log.c" || fail "$field is never logged"
        done <fields
}

test_journalctl_accepts_the_catalogue() {
        command -v journalctl >/dev/null || skip "journalctl is not installed"
        install -D -t root/usr/lib/systemd/catalog "$catalog"
        run 0 journalctl --root="$PWD/root" --update-catalog
        assert_equal "$err" ""

        journalctl --root="$PWD/root" --list-catalog | grep ' shmd: .' >listed
        diff <(ids "$source_tree/daemon/common/log.h") <(ids listed)
        run 0 journalctl --root="$PWD/root" --dump-catalog d17b5e38a2c9460f83e4b06f92a5c7d1
        assert_contains "$out" ESTALE
}

# With a stand-in for NVIDIA's helper, and the files that the driver would show for two cards.
test_the_keeper_has_nvidia_nodes_made() {
        local script

        script=$(sed -n "/^ExecStartPre=/,/'\$/p" "$source_tree/systemd/shmd-keeper.service.in" |
                tr -d '\\\n' | sed "s/^[^']*'//; s/'\$//; s|/proc/driver/nvidia/||")
        mkdir -p bin gpus/{a,b}
        run 0 env PATH="$PWD/bin" /bin/sh -c "$script"
        assert_equal "$out$err" ""

        printf '#!/bin/sh\necho "$*"\n' >bin/nvidia-modprobe
        chmod +x bin/nvidia-modprobe
        printf 'Model: \t\t Card\nDevice Minor: \t %s\n' 2 >gpus/a/information
        printf 'Model: \t\t Card\nDevice Minor: \t %s\n' 0 >gpus/b/information
        run 0 env PATH="$PWD/bin:$PATH" /bin/sh -c "$script"
        assert_equal "$out" $'-c 255\n-u -c 0\n-c 2\n-c 0'
}

run_tests
