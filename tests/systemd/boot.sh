#!/bin/bash
# SPDX-License-Identifier: MIT
# boot.sh BUILD-TREE: installs shmd into a container, boots systemd there, and runs inside.sh.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
tree=$(cd "$1" && pwd)
PATH=$PATH:/usr/sbin

skip() {
        printf 'ok 1 - systemd # SKIP %s\n1..1\n' "$1"
        exit 77
}

((EUID == 0)) || skip "only root can boot a container"
[[ -f /etc/debian_version ]] || skip "the container is built with debootstrap, on Debian or Ubuntu"
unshare --mount --pid --net --fork true || skip "this machine does not let root make namespaces"

template=$("$here/make-root.sh")
scratch=$(mktemp -d "$template.run-XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
root=$scratch/root
cp -a --reflink=auto "$template" "$root"

make -s -C "$tree" install DESTDIR="$root" >"$scratch/install.log" 2>&1 ||
        { cat "$scratch/install.log" && exit 1; }
# A second installation, as in an upgrade, must leave the configuration alone.
config=$(find "$root" -path '*/etc/shmd/shmd.conf')
echo "# edited" >>"$config"
make -s -C "$tree" install-data DESTDIR="$root" &>/dev/null

install -D -t "$root/opt/test" "$here/inside.sh" "$here/../tools/tap.sh"
"$tree/libtool" --quiet --mode=install install "$tree/tests/tools/holder" "$root/usr/local/bin" \
        2>/dev/null
install -m 644 "$(gcc -print-prog-name=cc1)" "$root/opt/test/sample"
cat >"$root/etc/systemd/system/test.service" <<END
[Unit]
SuccessAction=exit
FailureAction=exit

[Service]
Type=oneshot
Environment=CONFIG=${config#"$root"} ${CK_RUN_CASE:+CK_RUN_CASE=$CK_RUN_CASE}
ExecStart=/opt/test/inside.sh
StandardOutput=file:/opt/test/results
END

# Without systemd outside there is nobody to ask for a scope.
options=(--quiet --directory="$root" --register=no --private-network --console=pipe --boot)
[[ -d /run/systemd/system ]] || options+=(--keep-unit)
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
