#!/bin/bash
# SPDX-License-Identifier: MIT
# driver.sh DEBIAN-FOLDER: runs test_driver.py against the packaged shmd, and prints TAP. Its mounts,
# ports and processes are in namespaces of their own.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
apart=(unshare --mount --net --pid --mount-proc --kill-child)

if (($$ != 1)); then
        "${apart[@]}" true || { echo "ok 1 - driver # SKIP it needs root, to mount" && exit 77; }
        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        dpkg-deb --extract "$1"/shmd_*.deb "$scratch"
        PATH=$scratch/usr/bin:$PATH:/usr/sbin "${apart[@]}" "$0"
        exit
fi

ip link set lo up
# A socket's path must be short.
mount -t tmpfs scratch /run
PYTHONPATH=$here/../../kubernetes/driver /usr/bin/python3 -B -m pytest -q -rpfE --color=no \
        -p no:cacheprovider --basetemp=/run/t "$here/test_driver.py" |
        sed -E 's/^PASSED .*::/ok - /; s/^(FAILED|ERROR) .*::/not ok - /'
