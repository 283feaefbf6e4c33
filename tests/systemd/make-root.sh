#!/bin/bash
# SPDX-License-Identifier: MIT
# Prints the path of a minimal system with systemd, and builds it first unless it is cached.
# It is this machine's release, from this machine's mirror, so binaries built here run in it.
set -euo pipefail

packages=systemd,systemd-sysv,dbus,jq,libinih1,libjansson4,libsmartcols1

# shellcheck source=/dev/null
suite=$(. /etc/os-release && echo "${UBUNTU_CODENAME:-$VERSION_CODENAME}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/shmd
root=$cache/root-$suite-$(dpkg --print-architecture)-$(cksum <<<"$packages" | cut -d' ' -f1)

# Prints nothing, for debootstrap's own choice, if apt has no source that debootstrap can read.
find_mirror() {
        # shellcheck disable=SC2016 # apt's own variables
        apt-get indextargets --format '$(ORIGIN) $(RELEASE) $(COMPONENT) $(REPO_URI)' |
                awk -v suite="$suite" '!found && $1 ~ /^(Debian|Ubuntu)$/ && $2 == suite &&
                        $3 == "main" && $4 ~ /^(https?|file):/ { found = 1; print $4 }'
}

# The root has set-uid programs that nobody updates, so other users stay out.
install -d -m 0700 "$cache"
exec 9>"$cache/lock"
flock 9

if [[ ! -d $root ]]; then
        mirror=$(find_mirror)
        echo "Building $root; this takes a minute or two, once." >&2
        rm -rf --one-file-system "$root.new"
        # In a mount namespace, so that an interrupted run leaves nothing mounted.
        unshare --mount debootstrap --variant=minbase --include="$packages" \
                "$suite" "$root.new" ${mirror:+"$mirror"} >&2
        rm -f "$root.new"/var/cache/apt/archives/*.deb
        mv "$root.new" "$root"
fi
echo "$root"
