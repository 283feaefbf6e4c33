# SPDX-License-Identifier: MIT
# shellcheck shell=bash
# Makes the pods of scenes.sh, and waits for them.

# The limit is only ever reached by a test that fails.
eventually() {
        local deadline=$((SECONDS + 300))

        until "$@" &>/dev/null; do
                ((SECONDS < deadline)) || "$@" || fail "waited in vain for: $*"
                sleep 0.5
        done
}

# pod_spec ARGUMENT...: as Pod Security's restricted level demands. It runs workload.py with the
# arguments. $volume and $memory replace the usual ones.
pod_spec() {
        jq -n --arg image "${image:?}" --arg memory "${memory:-96Mi}" \
                --argjson volume "${volume:-"$(csi_volume "" "")"}" '{
                terminationGracePeriodSeconds: 1,
                securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000,
                                   seccompProfile: { type: "RuntimeDefault" } },
                containers: [{
                        name: "main", image: $image, imagePullPolicy: "Never",
                        command: (["python3", "-u", "/test/workload.py"] + $ARGS.positional),
                        securityContext: { allowPrivilegeEscalation: false,
                                           capabilities: { drop: ["ALL"] } },
                        resources: { limits: { memory: $memory } },
                        volumeMounts: [{ name: "shmd", mountPath: "/run/shmd" },
                                       { name: "test", mountPath: "/test" }] }],
                volumes: [{ name: "shmd" } + $volume, { name: "test", configMap: { name: "test" } }]
        }' --args "$@"
}

# csi_volume KEY VALUE: with that attribute, unless the key is empty.
csi_volume() {
        jq -n --arg key "$1" --arg value "$2" '{ csi: { driver: "shmd.csi" } } |
                if $key != "" then .csi.volumeAttributes[$key] = $value else . end'
}

# start_pod NAMESPACE NAME ARGUMENT...
start_pod() {
        pod_spec "${@:3}" | jq --arg name "$2" '{ apiVersion: "v1", kind: "Pod",
                metadata: { name: $name }, spec: (. + { restartPolicy: "Never" }) }' |
                kubectl -n "$1" create --validate=false -f -
}

# pod_field NAMESPACE NAME PATH
pod_field() {
        kubectl -n "$1" get pod "$2" -o "jsonpath={$3}"
}

has_ended() {
        [[ $(pod_field "$1" "$2" .status.phase) == @(Succeeded|Failed) ]]
}

# finish_pod NAMESPACE NAME: demands its success, and leaves its output in $out.
finish_pod() {
        eventually has_ended "$1" "$2"
        run 0 kubectl -n "$1" logs "$2"
        [[ $(pod_field "$1" "$2" .status.phase) == Succeeded ]] || fail "$2 has failed: ${out-}"
}

# has_printed NAMESPACE NAME TEXT
has_printed() {
        [[ $(kubectl -n "$1" logs "$2") == *"$3"* ]]
}

# has_event NAMESPACE NAME TEXT
has_event() {
        [[ $(kubectl -n "$1" get events --field-selector="involvedObject.name=$2" \
                -o 'jsonpath={.items[*].message}') == *"$3"* ]]
}

# pods NAMESPACE SELECTOR: the names of those that are not being deleted.
pods() {
        kubectl -n "$1" get pods -l "$2" -o json |
                jq -r '.items[].metadata | select(.deletionTimestamp | not) | .name'
}

# component keeper|front|driver|metrics: the name of its pod.
component() {
        pods shmd "app.kubernetes.io/component=$1"
}

# The front end's shmctl is an administrator's.
shmctl() {
        kubectl -n shmd exec "$(component front)" -- shmctl "$@"
}
