#!/bin/bash
# SPDX-License-Identifier: MIT
# Boots systemd in a container, and runs tests there:
#
#   boot.sh inside BUILD-TREE   installs that tree, and runs inside.sh
#   boot.sh cards BUILD-TREE    adds the simulators, boots with shmd enabled, and runs cards.sh
#   boot.sh packages FOLDER     brings the Debian packages in that folder, and runs packages.sh
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
script=$1.sh
folder=$(cd "$2" && pwd)
PATH=$PATH:/usr/sbin

skip() {
        printf 'ok 1 - systemd # SKIP %s\n1..1\n' "$1"
        exit 77
}

prepare_inside() {
        make -s -C "$folder" install DESTDIR="$root" >"$scratch/install.log" 2>&1 ||
                { cat "$scratch/install.log" && exit 1; }
        # A second installation, as in an upgrade, must leave the configuration alone.
        config=$(find "$root" -path '*/etc/shmd/shmd.conf')
        echo "# edited" >>"$config"
        make -s -C "$folder" install-data DESTDIR="$root" &>/dev/null
        "$folder/libtool" --quiet --mode=install install "$folder/tests/tools/holder" \
                "$root/usr/local/bin" 2>/dev/null
}

prepare_cards() {
        local kind sim=$folder/tests/sim

        prepare_inside
        cp -rL "$sim"/lib/. "$sim"/cuda-lib/. "$root/usr/local/lib"
        install -t "$root/usr/local/bin" "$sim"/{ascend,cuda}-simctl
        install -D -m 644 <(seq 500000) "$root/opt/test/model"
        install -m 600 /dev/null "$root/opt/test/secret"
        install -D -m 644 /dev/stdin "$root/etc/systemd/system.conf.d/simulators.conf" <<END
[Manager]
DefaultEnvironment=ASCEND_SIM_DIR=/var/ascend ASCEND_SIM_MODEL=910b CUDA_SIM_DIR=/var/cuda
DefaultEnvironment=LD_LIBRARY_PATH=/usr/local/lib
END
        for kind in ascend cuda; do
                mkdir -m 777 "$root/var/$kind"
                printf '[Heap %s]\nDevice=%s\nMode=0666\n' "$kind" "$kind:0" "$kind-1" "$kind:1"
                printf '[Set %s]\nPath=/opt/test/model\nHeap=%s\n' "$kind" "$kind"
        done >"$config"
        printf '[Set unreadable]\nPath=/opt/test/secret\n' >>"$config"
        ldconfig -r "$root"
        systemd-sysusers --root="$root" 2>/dev/null
        systemctl --quiet --root="$root" enable shmd
        wanted+=" multi-user.target"
}

prepare_packages() {
        local package flags unpacked=$scratch/unpacked

        config=/etc/shmd/shmd.conf
        install -D -m 644 -t "$root/opt/test/new" "$folder"/*.deb
        mkdir "$root/opt/test/old"
        for package in "$folder"/*.deb; do
                dpkg-deb --extract "$package" "$unpacked"
                # The same files under a lower version, to upgrade from.
                dpkg-deb --raw-extract "$package" "$scratch/old"
                sed -i "s/\([:=] $(dpkg-deb --field "$package" Version)\)\()\|$\)/\1~old\2/g" \
                        "$scratch/old/DEBIAN/control"
                dpkg-deb --build -Znone "$scratch/old" "$root/opt/test/old" >/dev/null
                rm -r "$scratch/old"
        done

        # The container has no compiler, so the development package is used from here.
        read -ra flags < <(PKG_CONFIG_SYSROOT_DIR=$unpacked \
                PKG_CONFIG_LIBDIR=$(echo "$unpacked"/usr/lib/*/pkgconfig) \
                pkg-config --cflags --libs libshmclient)
        gcc -o "$root/usr/local/bin/consumer" \
                "$unpacked/usr/share/doc/libshmclient-dev/examples/consumer.c" "${flags[@]}"
        gcc -o "$root/usr/local/bin/holder" -D_GNU_SOURCE -I"$here/../.." \
                "$here/../tools/holder.c" "${flags[@]}"
}

((EUID == 0)) || skip "only root can boot a container"
[[ -f /etc/debian_version ]] || skip "the container is built with mmdebstrap, on Debian or Ubuntu"
unshare --mount --pid --net --fork true || skip "this machine does not let root make namespaces"

template=$("$here/../../tools/cache.sh" root)
scratch=$(mktemp -d "$template.run-XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
root=$scratch/root
cp -a --reflink=auto "$template" "$root"

wanted=dbus.socket
"prepare_$1"
install -D -t "$root/opt/test" "$here/$script" "$here/common.sh" "$here/../tools/tap.sh"
install -m 644 "$(gcc -print-prog-name=cc1)" "$root/opt/test/sample"
cat >"$root/etc/systemd/system/test.service" <<END
[Unit]
Wants=$wanted
After=$wanted
SuccessAction=exit
FailureAction=exit

[Service]
Type=oneshot
Environment=CONFIG=${config#"$root"} ${CK_RUN_CASE:+CK_RUN_CASE=$CK_RUN_CASE}
ExecStart=/opt/test/$script
StandardOutput=file:/opt/test/results
END

# Without systemd outside there is nobody to ask for a scope.
options=(--quiet --directory="$root" --register=no --private-network --console=pipe --boot)
if [[ ! -d /run/systemd/system ]]; then
        options+=(--keep-unit)
        # Then two containers would share their units' control groups, so they take turns.
        exec 9>"$template.boot.lock"
        flock 9
fi
status=0
timeout --kill-after=20 300 systemd-nspawn "${options[@]}" -- --unit=test.service \
        </dev/null &>"$scratch/console.log" || status=$?

cat "$root/opt/test/results" || true
if ! grep -qs '^1\.\.[1-9]' "$root/opt/test/results"; then
        echo "The tests did not run to their end (status $status). The console:"
        cat "$scratch/console.log"
        exit 1
fi
! grep -q '^not ok' "$root/opt/test/results"
