#!/bin/bash
# SPDX-License-Identifier: MIT
# Runs as a service in the container that boot.sh starts. Each test begins with the packages newly
# installed, in a version just below the one that was built, and ends by purging them.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/systemd/common.sh
. /opt/test/common.sh

packages=(shmd libshmclient0 libshmclient-dev python3-shmclient)
export DEBIAN_FRONTEND=noninteractive

# install_packages old|new
install_packages() {
        apt-get -qy install "/opt/test/$1"/*.deb
}

set_up() {
        trap 'journalctl --lines=50 --no-pager >journal.log; kill_jobs' EXIT
        dpkg --purge "${packages[@]}" 2>/dev/null
        install_packages old
        put_and_hold
}

tear_down() {
        kill_jobs
        apt-get -qy purge "${packages[@]}"
        assert_equal "$(find /etc /run /usr /var -name '*shm[dc]*' ! -path '/run/systemd/*')" ""
        assert_equal "$(systemctl list-units --all --no-legend 'shmd*')" ""
        assert_equal "$(grep -ls "^Uid:.$(id -u shmd)\b" /proc/[0-9]*/status || true)" ""
}

test_every_package_works_at_once() {
        # One at a time: of several, systemctl is content with any.
        systemctl is-enabled shmd.service
        systemctl is-enabled shmd.socket
        systemctl is-active shmd.service
        assert_equal "$(stat -c %U "/proc/$keeper")" shmd

        "${alice[@]}" shmctl doctor
        assert_contains "$(journalctl --list-catalog)" " shmd: "
        [[ -d $CONFIG.d && -f /usr/share/bash-completion/completions/shmctl ]]

        run 0 "${alice[@]}" consumer "$token"
        assert_contains "$out" "$(stat -c %s "$sample")"

        # As root, which leaves bytecode behind for the purge to remove.
        python3 - "$token" "$sample" <<'END'
import sys
from importlib.metadata import distribution

import shmclient

buffer = shmclient.connect().import_buffer(sys.argv[1])
assert buffer.read() == open(sys.argv[2], "rb").read()

(plugin,) = distribution("shmclient").entry_points
assert plugin.group == "vllm.general_plugins" and plugin.load() is shmclient.vllm.register
END
}

test_an_upgrade_loses_nothing() {
        front=$(property shmd MainPID)
        socket=$(stat -c %i /run/shmd/shmd.sock)
        echo "# edited" >>"$CONFIG"

        install_packages new
        assert_lacks "$(dpkg-query --show "${packages[@]}")" "~old"
        has_new_process shmd "$front"
        assert_equal "$(readlink "/proc/$(property shmd MainPID)/exe")" /usr/bin/shmd
        assert_equal "$(readlink "/proc/$keeper/exe")" /usr/bin/shmd
        assert_equal "$(readlink "/proc/$(property shmd-loader MainPID)/exe")" /usr/bin/shmctl
        assert_equal "$(stat -c %i /run/shmd/shmd.sock)" "$socket"
        assert_nothing_lost
        assert_equal "$(tail -n 1 "$CONFIG")" "# edited"
}

test_needrestart_is_told_to_spare_the_keeper_alone() {
        run 0 perl - shmd.service shmd-keeper.service <<'END'
do "/etc/needrestart/conf.d/shmd.conf";
while (my ($pattern, $restart) = each %{$nrconf{override_rc}}) {
        print grep { /$pattern/ } @ARGV unless $restart;
}
END
        assert_equal "$out" shmd-keeper.service
}

test_an_upgrade_leaves_a_disabled_service_off() {
        systemctl disable --now shmd.service shmd.socket
        install_packages new
        run 3 systemctl is-active shmd.service shmd.socket shmd-keeper.service
        run 1 systemctl is-enabled shmd.service shmd.socket
}

test_removing_stops_it_and_keeps_the_configuration() {
        echo "# edited" >>"$CONFIG"
        apt-get -qy remove shmd
        [[ ! -d /proc/$keeper ]]

        install_packages new
        systemctl is-active shmd.service
        shows '. == []' buffers
        assert_equal "$(tail -n 1 "$CONFIG")" "# edited"
}

run_tests
