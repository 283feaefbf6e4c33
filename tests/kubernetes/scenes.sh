#!/bin/bash
# SPDX-License-Identifier: MIT
# The chart on the cluster of cluster.sh, with pods at Pod Security's restricted level. Each test
# goes on from the one before.
# shellcheck disable=SC2317 # run_tests calls the tests by name

here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/tools/tap.sh
. "$here/../tools/tap.sh"
# shellcheck source=tests/kubernetes/pods.sh
. "$here/pods.sh"

[[ $HOME == /var/lib/cluster ]] || fail "This would change your own cluster: run it through cluster.sh."
chart=$here/../../kubernetes/chart
image=$(ctr -n k8s.io images list -q | grep '^localhost/shmd:')
kubelet=/var/lib/kubelet

set_up() {
        [[ ! -e ~/unfinished ]] || fail "an earlier test has failed"
        touch ~/unfinished
}

tear_down() {
        rm ~/unfinished
}

# deploy HELM-ARGUMENT...
deploy() {
        helm upgrade --install shmd "$chart" -n shmd --create-namespace --wait --timeout=10m "$@"
}

upgrade() {
        deploy --reuse-values "$@"
}

has_two_readers() {
        [[ $(pods team-a app=reader | wc -l) == 2 ]]
}

# Each has read all of the version that the loader made.
readers_attach() {
        local pod

        eventually has_two_readers
        for pod in $(pods team-a app=reader); do
                eventually has_printed team-a "$pod" "attached to 256 MiB of version $(<~/version)"
        done
}

# rounds POD
rounds() {
        kubectl -n team-a logs "$1" | grep -c ^round
}

has_more_rounds() {
        (($(rounds "$1") > $2 + 1))
}

# The same processes as before still get right bytes and answers.
readers_go_on() {
        local pod

        assert_equal "$(pods team-a app=reader)" "$(<~/readers)"
        for pod in $(<~/readers); do
                eventually has_more_rounds "$pod" "$(rounds "$pod")"
                assert_equal "$(pod_field team-a "$pod" '.status.containerStatuses[0].restartCount')" 0
        done
}

# has_mounts NUMBER
has_mounts() {
        [[ $(grep -c "$kubelet/pods/.*kubernetes.io~csi/shmd/mount " /proc/self/mountinfo) == "$1" ]]
}

make_namespace() {
        kubectl create namespace "$1"
        kubectl label namespace "$1" pod-security.kubernetes.io/enforce=restricted
        kubectl -n "$1" create configmap test --from-file="$here/workload.py"
}

test_chart_refuses_wrong_values() {
        helm lint --strict "$chart" --values="$here/values.yaml" --set metrics.podMonitor=true
        helm template "$chart" | grep "image: \"$image\""
        run 1 helm template "$chart" --set tenants.quota.host=1Gi
        assert_contains "$err" "'quota' not allowed"
        run 1 helm template "$chart" --set tenants.quotas.host=lots
        assert_contains "$err" /tenants/quotas/host
        run 1 helm template "$chart" --values="$here/values.yaml" --set daemon.enabled=false
        assert_contains "$err" "a node's own shmd reads"
}

test_chart_installs() {
        mkdir -p /var/lib/models/Llama-3.1-8B
        /usr/bin/python3 "$here/workload.py" write_model /var/lib/models/Llama-3.1-8B/model.safetensors 8
        chmod -R a+rX /var/lib/models
        for team in team-a team-b team-c; do
                make_namespace $team
        done
        deploy --values="$here/values.yaml"
        assert_equal "$(kubectl get csinode node -o 'jsonpath={.spec.drivers[*].name}')" shmd.csi

        volume='{"hostPath": {"path": "/run/shmd"}}' run 1 start_pod team-a refused idle
        assert_contains "$err" 'violates PodSecurity "restricted'
}

test_pods_attach_to_a_model_above_their_memory_limit() {
        memory=512Mi start_pod team-a loader load 256
        finish_pod team-a loader
        shmctl --json sets | jq -e '.[] | select(.name == "model").version' >~/version

        pod_spec read | jq '{ apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "reader" },
                spec: { replicas: 2, selector: { matchLabels: { app: "reader" } },
                        template: { metadata: { labels: { app: "reader" } }, spec: . } } }' |
                kubectl -n team-a create -f -
        readers_attach
        run 0 kubectl -n team-a exec deployment/reader -- cat /sys/fs/cgroup/memory/memory.limit_in_bytes
        assert_equal "$out" $((96 << 20))
}

test_deleted_pods_return_without_loading() {
        kubectl -n team-a scale deployment reader --replicas=0
        kubectl -n team-a delete pods --all
        eventually has_mounts 0
        kubectl -n team-a scale deployment reader --replicas=2
        readers_attach
        pods team-a app=reader >~/readers
}

test_another_namespace_sees_nothing_and_has_its_quota() {
        start_pod team-b stranger idle
        eventually has_printed team-b stranger connected
        for verb in sets buffers channels; do
                run 0 kubectl -n team-b exec stranger -- shmctl --json $verb
                assert_equal "$(jq length <<<"$out")" 0
        done
        run 0 kubectl -n team-b exec stranger -- sh -c \
                'shmctl heaps; shmctl clients; shmctl tenants; shmctl metrics; ls -a /run/shmd/..'
        assert_lacks "$out" team-a
        run 0 kubectl -n team-b exec stranger -- python3 /test/workload.py pry
        assert_lacks "$out" OPENED
        assert_contains "$out" "EDQUOT after 64 MiB"
        run 1 kubectl -n team-b exec stranger -- shmctl create-tenant team-b --quota=host=1G
        assert_contains "$err" administrator
        run 1 kubectl -n team-b exec stranger -- touch /run/shmd/file
        assert_contains "$err" "Read-only file system"
}

test_an_author_can_raise_nothing_and_name_no_other_namespace() {
        volume=$(csi_volume quota host=1Gi) start_pod team-b greedy fill
        volume=$(csi_volume csi.storage.k8s.io/pod.namespace team-a) start_pod team-b impostor pry
        eventually has_event team-b greedy "takes no volumeAttributes, so remove 'quota'"
        finish_pod team-b impostor
        assert_lacks "$out" OPENED
        assert_contains "$out" "EDQUOT after 64 MiB"
        kubectl -n team-b delete pod greedy impostor --wait=false
}

test_frames_pass_through_a_channel() {
        start_pod team-a sender send
        start_pod team-a receiver receive
        finish_pod team-a receiver
        assert_equal "$out" "200 of 200 frames are right"
        finish_pod team-a sender
}

test_only_its_readers_get_a_preloaded_set() {
        start_pod team-c reader read_preloaded
        run 0 kubectl -n team-a exec deployment/reader -- python3 /test/workload.py read_preloaded
        assert_contains "$out" "attached to 8 MiB"
        assert_contains "$out" "cannot write"
        first=$out
        finish_pod team-c reader
        assert_equal "$out" "$first"
        run 1 kubectl -n team-b exec stranger -- shmctl cat llama 0 --heap=llama
        assert_contains "$err" llama
}

# yaml_in_the_guide WORD: the block that has it.
yaml_in_the_guide() {
        awk -v RS='```' -v word="$1" 'sub(/^yaml/, "") && $0 ~ word' "$here/../../docs/containers.md"
}

test_the_guides_examples() {
        yaml_in_the_guide tenants: | helm template "$chart" -f - | grep 'Set llama'
        yaml_in_the_guide 'kind: Pod' | kubectl -n team-a create -f -
        finish_pod team-a example
        assert_equal "$out" "2 tensors"
}

test_a_namespace_that_is_made_again_starts_empty() {
        for team in again gone; do
                make_namespace $team
                start_pod $team loader load 8
        done
        for team in again gone; do
                finish_pod $team loader
                shmctl --json tenants | jq -e --arg team $team 'any(.name == $team and .used > 0)'
        done
        kubectl delete namespace again gone --timeout=5m
        make_namespace again
        start_pod again heir idle
        eventually has_printed again heir connected
        run 0 kubectl -n again exec heir -- shmctl --json sets
        assert_equal "$(jq length <<<"$out")" 0
        kubectl -n again delete pod heir --wait=false
}

test_the_driver_may_only_get_namespaces() {
        can=(kubectl auth can-i --as=system:serviceaccount:shmd:shmd-driver)
        run 0 "${can[@]}" get namespaces
        run 1 "${can[@]}" delete namespaces
        run 1 "${can[@]}" get secrets
        run 1 "${can[@]}" get pods
}

test_metrics_are_served_without_privileges() {
        run 0 kubectl -n shmd exec "$(component metrics)" -- sh -c 'id -u; cat /proc/1/cmdline | tr "\0" " "'
        assert_contains "$out" $'65534\npython3 -m shmd_csi metrics'
        run 1 kubectl -n shmd exec "$(component metrics)" -- test -e /run/shmd/shmd.sock
        run 0 kubectl get --raw "/api/v1/namespaces/shmd/pods/$(component metrics):9464/proxy/metrics"
        grep '^shmd_tenant_.*tenant="team-a"' <<<"$out"
        grep '^shmd_tenant_.*tenant="team-b"' <<<"$out"
}

has_new_quota() {
        [[ $(kubectl -n team-b exec stranger -- python3 /test/workload.py fill) == *"after 32 MiB"* ]]
}

test_upgrade_keeps_the_pods_reading() {
        keeper=$(component keeper) front=$(component front) driver=$(component driver)
        ctr -n k8s.io images tag "$image" localhost/shmd:next
        upgrade --set image.tag=next --set tenants.quotas.host=32Mi
        kubectl -n shmd wait --for=delete --timeout=5m "pod/$front" "pod/$driver"
        for part in front driver; do
                kubectl -n shmd rollout status --timeout=5m daemonset/shmd-$part
                assert_equal "$(pod_field shmd "$(component $part)" '.spec.containers[0].image')" \
                        localhost/shmd:next
        done
        assert_equal "$(component keeper)" "$keeper"
        readers_go_on
        # That namespace has had no new pod.
        eventually has_new_quota
        # And this one has none at all.
        eventually shows 'any(.name == "team-c" and .quotas.host == 33554432)' tenants
        # A driver that starts also looks for namespaces that have gone.
        eventually shows 'all(.name != "gone")' tenants
}

# Only this cluster's processes are in its pid namespace.
kill_driver() {
        local pid

        pid=$(pgrep -f '^python3 -m shmd_csi driver') && kill -KILL "$pid"
}

test_driver_is_killed_while_pods_come_and_go() {
        kubectl -n team-b delete pod stranger --wait=false
        eventually kill_driver
        start_pod team-c late fill
        eventually kill_driver
        finish_pod team-c late
        assert_contains "$out" "after 32 MiB"
        eventually has_mounts 2
        readers_go_on
}

test_events_say_when_shmd_is_down() {
        front=$(component front)
        kubectl -n shmd patch daemonset shmd-front -p '{"spec": {"template": {"spec":
                {"nodeSelector": {"absent": "yes"}}}}}'
        kubectl -n shmd wait --for=delete --timeout=5m "pod/$front"
        start_pod team-b patient fill
        eventually has_event team-b patient "shmd on node node is down"
        has_event team-b patient /run/shmd/shmd.sock
        kubectl -n shmd rollout undo daemonset shmd-front
        finish_pod team-b patient
        readers_go_on
}

test_driver_uses_the_nodes_own_shmd() {
        kubectl -n team-a delete deployment reader
        mkdir /var/lib/node
        dpkg-deb --extract "$here"/../../build/package/shmd_*.deb /var/lib/node
        /var/lib/node/usr/bin/shmd --config=/var/lib/node/etc/shmd/shmd.conf &>shmd.log &
        driver=$(component driver)
        deploy --set image.pullPolicy=Never --set daemon.enabled=false --set tenants.quotas.host=48Mi
        kubectl -n shmd wait --for=delete --timeout=5m "pod/$driver"
        assert_equal "$(kubectl -n shmd get daemonsets -o name | xargs)" \
                "daemonset.apps/shmd-driver daemonset.apps/shmd-metrics"

        start_pod team-c guest fill
        finish_pod team-c guest
        assert_contains "$out" "EDQUOT after 48 MiB"
        /var/lib/node/usr/bin/shmctl --json tenants | jq -e 'any(.name == "team-c")'
}

describe_cluster() {
        local pod

        kubectl get pods -A -o wide
        kubectl get events -A --field-selector=type=Warning | tail -n 40
        for pod in $(pods shmd app.kubernetes.io/name); do
                kubectl -n shmd logs --all-containers --prefix --tail=20 "$pod"
        done
        kubectl -n team-a logs -l app=reader --prefix --tail=10
        tail -n 20 /var/log/kubelet.log
}

run_tests || { describe_cluster 2>&1 | sed 's/^/# /' && false; }
