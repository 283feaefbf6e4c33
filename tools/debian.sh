# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Finds this machine's release of Debian or Ubuntu and its mirror, and makes systems from them.

PATH=$PATH:/usr/sbin
# shellcheck source=/dev/null
suite=$(. /etc/os-release && echo "${UBUNTU_CODENAME:-${VERSION_CODENAME-}}")

# Prints nothing if apt has none of the distribution's own sources.
find_mirror() {
        # shellcheck disable=SC2016 # apt's own variables
        apt-get indextargets --format '$(ORIGIN) $(RELEASE) $(COMPONENT) $(REPO_URI)' |
                awk -v suite="$suite" '!found && $1 ~ /^(Debian|Ubuntu)$/ && $2 == suite &&
                        $3 == "main" && $4 ~ /^(https?|file):/ { found = 1; print $4 }'
}

# bootstrap FOLDER-OR-TAR OPTION...: a minimal system, in which binaries built here run.
bootstrap() {
        local mirror apart=()

        mirror=$(find_mirror)
        # So that an interrupted run leaves nothing mounted. Other users get that from mmdebstrap.
        ((EUID != 0)) || apart=(unshare --mount)
        "${apart[@]}" mmdebstrap --variant=apt "${@:2}" "$suite" "$1" ${mirror:+"$mirror"}
}
