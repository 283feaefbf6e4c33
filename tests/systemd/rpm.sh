#!/bin/bash
# SPDX-License-Identifier: MIT
# rpm.sh RPM-FOLDER DEBIAN-FOLDER: checks the RPM packages' files and scriptlets. Nothing is
# installed: the scriptlets run with programs that only note how they were called.
# shellcheck disable=SC2317 # run_tests calls the tests by name

# shellcheck source=tests/tools/tap.sh
. "$(dirname "$0")/../tools/tap.sh"
rpms=$(realpath "$1") debs=$(realpath "$2")

# query PACKAGE OPTION...
query() {
        rpm --dbpath="$PWD/database" --query "${@:2}" --package "$rpms/$1"-[0-9]*.rpm
}

# Leaves the files' names, without what distributions place or compress in their own ways.
comparable() {
        sed -E -e '/\/(doc|licenses|lintian|needrestart|\.build-id|[^/]*(dist|egg)-info)\//d' \
                -e 's,.*/,,; s/\.gz$//; /^$/d' | sort
}

# scriptlet POSTIN|PREUN|POSTUN NUMBER-LEFT: leaves the calls in $out. Each of them fails, as it
# would without a running systemd, which must not fail the transaction.
scriptlet() {
        local program

        mkdir -p bin
        for program in systemctl systemd-sysusers journalctl rm; do
                printf '#!/bin/sh\necho %s "$@"\nexit 1\n' $program >bin/$program
                chmod +x bin/$program
        done
        query shmd --queryformat="%{$1}" >scriptlet
        run 0 env PATH="$PWD/bin" /bin/sh -e scriptlet "$2"
        assert_equal "$err" ""
}

test_files_are_those_of_the_debian_packages() {
        pairs=(shmd:shmd libshmclient:libshmclient0 libshmclient-devel:libshmclient-dev)
        [[ $(ls "$debs") != *python3-* ]] || pairs+=(python3-shmclient:python3-shmclient)
        for pair in "${pairs[@]}"; do
                query "${pair%:*}" --queryformat='[%{FILEMODES:perms} %{FILENAMES}\n]' |
                        grep -v ^d | comparable >ours
                dpkg-deb --fsys-tarfile "$debs/${pair#*:}"_*.deb | tar -t | comparable >theirs
                [[ -s ours ]]
                diff ours theirs
        done
}

test_files_are_in_their_places() {
        run 0 query shmd --queryformat='[%{FILEMODES:perms} %{FILEUSERNAME} %{FILENAMES} %{FILEFLAGS:fflags}\n]'
        assert_contains "$out" "-rw-r--r-- root /etc/shmd/shmd.conf cn"
        assert_contains "$out" "-rwxr-xr-x root /usr/bin/shmd "
        assert_contains "$out" "-rw-r--r-- root /usr/lib/systemd/system/shmd-keeper.service "
        assert_contains "$out" "-rw-r--r-- root /usr/lib/sysusers.d/shmd.conf "

        rpm2archive - <"$(echo "$rpms"/shmd-[0-9]*.rpm)" | tar -xz
        grep -q '^ExecStart=/usr/bin/shmd ' usr/lib/systemd/system/shmd.service
        assert_contains "$(usr/bin/shmd --help)" " /etc/shmd/shmd.conf"
        assert_equal "$(usr/bin/shmd --version)" "shmd $(query shmd --queryformat='%{VERSION}')"
}

test_library_needs_only_the_c_library() {
        run 0 query libshmclient --requires
        assert_contains "$out" libc.so.6
        assert_equal "$(grep -Ev '^(libc\.so|ld-linux|rpmlib|rtld|/sbin/ldconfig)' <<<"$out")" ""
        assert_contains "$(query libshmclient --provides)" libshmclient.so.0
        assert_equal "$(query libshmclient --queryformat='%{POSTINPROG}')" /sbin/ldconfig
}

test_installation_makes_the_user() {
        scriptlet POSTIN 1
        assert_contains "$out" "systemd-sysusers shmd.conf"
        assert_contains "$out" "preset shmd.service shmd.socket"
}

test_upgrade_restarts_neither_keeper_nor_socket() {
        scriptlet POSTIN 2
        calls=$out
        scriptlet PREUN 1
        calls+=$out
        scriptlet POSTUN 1
        calls+=$out
        assert_contains "$calls" $'daemon-reload\nsystemctl try-restart shmd.service'
        for word in keeper socket stop disable preset "rm -"; do
                assert_lacks "$calls" "$word"
        done
}

test_removal_stops_every_unit() {
        scriptlet PREUN 0
        units=$(query shmd --list | sed -n 's,^/usr/lib/systemd/system/,,p')
        for unit in ${units:?}; do
                assert_contains "$(grep ' stop ' <<<"$out")" " $unit"
        done
        scriptlet POSTUN 0
        assert_equal "$out" $'systemctl daemon-reload\nrm -rf /run/shmd /run/shmd-tenants'
}

run_tests
