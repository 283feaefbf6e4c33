#!/bin/bash
# SPDX-License-Identifier: MIT
# cluster.sh IMAGE COMMAND...: runs the command beside a real cluster of one node, which has that
# image. All of it is in new namespaces and control groups, and ends with the command.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin
hierarchies=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)
groups=() mounts=

skip() {
        printf 'ok 1 - kubernetes # SKIP %s\n1..1\n' "$1"
        exit 77
}

# Prints each hierarchy's controllers, and the folder of this process's group in it.
own_groups() {
        local controllers path

        while IFS=: read -r _ controllers path; do
                [[ ! -w /sys/fs/cgroup/${controllers#name=}$path/tasks ]] ||
                        echo "$controllers /sys/fs/cgroup/${controllers#name=}${path%/}"
        done </proc/self/cgroup
}

# The first process of a pid namespace takes all others with it, a moment after unshare has ended.
remove_groups() {
        local group deadline=$((SECONDS + 60))

        for group in "${groups[@]}"; do
                while [[ -d $group ]] && ((SECONDS < deadline)); do
                        find "$group" -depth -type d -delete 2>/dev/null || sleep 0.1
                done
        done
}

stop() {
        local pid

        for pid in $(jobs -p); do
                kill -KILL "$pid"
        done
        remove_groups
}

make_groups() {
        local controllers parent group

        while read -r controllers parent; do
                group=$parent/shmd-cluster-$$
                mkdir "$group" || return
                groups+=("$group") mounts+=" $controllers"
                case ,$controllers, in
                *,cpuset,*) cp "$parent"/cpuset.{cpus,mems} "$group" ;;
                # Or a busy machine would give the whole cluster the time of one process.
                *,cpu,*) echo 8192 >"$group/cpu.shares" ;;
                esac
        done < <(own_groups)
}

start() {
        local name tools runtime

        ((EUID == 0)) || skip "only root can start a cluster"
        unshare --mount --pid --cgroup --net --fork ip link add type veth ||
                skip "this machine does not let root make namespaces and veth devices"
        grep -qw overlay /proc/filesystems || skip "this kernel has not loaded overlayfs"
        [[ $here/:${XDG_CACHE_HOME:-$HOME}/ != @(|*:)/var/@(lib|tmp)/* ]] ||
                skip "the cluster's own /var would hide the sources or the cache"
        trap stop EXIT
        make_groups || skip "this machine does not let root make control groups"
        for name in "${hierarchies[@]}"; do
                [[ $mounts == *"$name"* ]] || skip "the cluster needs cgroup v1, with $name"
        done
        tools=$("$here/../../tools/cache.sh" kubernetes)
        runtime=$("$here/../../tools/cache.sh" containerd)

        (
                for name in "${groups[@]}"; do
                        echo $BASHPID >"$name/cgroup.procs"
                done
                exec env -i PATH="$tools/bin:$runtime/usr/bin:$runtime/usr/sbin:$PATH" \
                        HOME=/var/lib/cluster CNI="$runtime/usr/lib/cni" CGROUPS="$mounts" \
                        CK_RUN_CASE="${CK_RUN_CASE-}" setpriv --pdeathsig=KILL \
                        unshare --mount --pid --net --cgroup --uts --ipc --mount-proc --kill-child \
                        "$here/node.sh" "$@"
        ) &
        wait $!
}

start "$@"
