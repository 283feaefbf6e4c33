#!/bin/bash
# SPDX-License-Identifier: MIT
# node.sh IMAGE COMMAND...: the first process in the namespaces of cluster.sh. It starts the cluster,
# whose files are all in memory, and then runs the command.
set -euo pipefail

address=192.0.2.1
# Where pods look for the API server. Without kube-proxy, it has to listen there itself.
service_address=203.0.113.1

isolate() {
        local setting controllers folder

        # /run and /var/lib are those of the kubelet, containerd and the plug-ins from here on.
        for folder in /run /var/lib /var/log /var/tmp /sys/fs/cgroup; do
                mount -t tmpfs -o mode=755 cluster "$folder"
        done
        mkdir "$HOME"
        for controllers in $CGROUPS; do
                folder=/sys/fs/cgroup/${controllers#name=}
                mkdir "$folder"
                mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
        done

        # The kubelet would set these for the whole machine. Those below net are the namespace's.
        mount --bind /proc/sys /proc/sys
        mount --bind /proc/sys/net /proc/sys/net
        mount -o remount,bind,ro /proc/sys
        for setting in vm/{overcommit_memory=1,panic_on_oom=0} kernel/panic{=10,_on_oops=1} \
                kernel/keys/root_max{keys=1000000,bytes=25000000}; do
                echo "${setting#*=}" >"$HOME/${setting##*/}"
                mount --bind "$HOME/${setting##*/}" "/proc/sys/${setting%=*}"
        done
        # unshare has made every mount private, so these share with nothing outside.
        mount --make-rshared /

        hostname node
        ip link set lo up
        # The API server refuses to advertise a loopback address.
        ip address add $address/32 dev lo
        ip address add $service_address/32 dev lo
}

configure() {
        mkdir .kube cni
        openssl ecparam -genkey -name prime256v1 -noout -out accounts.key
        echo "admin,admin,1,system:masters" >tokens.csv
        install -m 600 /dev/stdin .kube/config <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$address", insecure-skip-tls-verify: true}}]
users: [{name: test, user: {token: admin}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
END
        cat >cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods",
 "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24",
                                      "routes": [{"dst": "$service_address/32"}]}}]}
END
        cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$CNI", conf_dir = "$HOME/cni" }
END
        cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [203.0.113.10]
volumePluginDir: $HOME/volume-plugins
# Nothing here is evicted, collected or slowed down for how full or busy the machine is.
localStorageCapacityIsolation: false
evictionHard: {memory.available: "0%"}
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 10m
eventRecordQPS: 0
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
END
}

# daemon PROGRAM ARGUMENT...
daemon() {
        "$@" &>"/var/log/$1.log" &
}

# await LOG COMMAND...
await() {
        local deadline=$((SECONDS + 300))

        until "${@:2}" &>/dev/null; do
                if ((SECONDS > deadline)); then
                        echo "The cluster has not started: ${*:2}"
                        tail -n 40 "/var/log/$1.log"
                        exit 1
                fi
                sleep 0.5
        done
}

# The image of the process that holds each pod's namespaces, in the format of "docker save".
make_pause_image() {
        mkdir pause
        gcc -static -x c -o pause/pause - <<<$'#include <unistd.h>\nint main(void) { return pause(); }'
        tar -C pause -cf layer.tar pause
        jq -n --arg layer "sha256:$(sha256sum <layer.tar | cut -d' ' -f1)" \
                '{ os: "linux", architecture: "amd64", config: { Entrypoint: ["/pause"] },
                   rootfs: { type: "layers", diff_ids: [$layer] } }' >config.json
        jq -n '[{ Config: "config.json", RepoTags: ["localhost/pause:1"], Layers: ["layer.tar"] }]' \
                >manifest.json
        tar -cf pause.tar manifest.json config.json layer.tar
}

node_is_ready() {
        kubectl wait --for=condition=Ready --timeout=30s node/node
}

start_cluster() {
        local client=(--kubeconfig=.kube/config --leader-elect=false --secure-port=0)

        daemon etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 \
                --advertise-client-urls=http://127.0.0.1:2379 --listen-peer-urls=http://127.0.0.1:2380
        daemon containerd --config=containerd.toml
        await etcd etcdctl endpoint health
        # Without the controller of nodes' health, a slow moment takes no pod away.
        daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$address \
                --cert-dir=certificates --token-auth-file=tokens.csv --allow-privileged \
                --secure-port=443 --authorization-mode=RBAC \
                --service-cluster-ip-range=203.0.113.0/24 --service-account-issuer=test \
                --service-account-{,signing-}key-file=accounts.key \
                --kubelet-preferred-address-types=InternalIP \
                --disable-admission-plugins=ServiceAccount,TaintNodesByCondition

        make_pause_image
        await containerd ctr version
        ctr -n k8s.io images import pause.tar >/dev/null
        ctr -n k8s.io images import "$1" >/dev/null

        await kube-apiserver kubectl get --raw /readyz
        daemon kubelet --config=kubelet.yaml --kubeconfig=.kube/config --node-ip=$address
        daemon kube-scheduler "${client[@]}"
        daemon kube-controller-manager "${client[@]}" --root-ca-file=certificates/apiserver.crt \
                --controllers=daemonset,deployment,replicaset,garbagecollector \
                --controllers=namespace,root-ca-cert-publisher
        await kubelet node_is_ready
        echo "# The node was ready after $SECONDS s."
}

if (($$ != 1)); then
        echo "This changes mounts and addresses, so only cluster.sh may run it." >&2
        exit 2
fi
image=$(realpath "$1")
isolate
cd "$HOME"
configure
start_cluster "$image"
cd "$OLDPWD"
"${@:2}"
