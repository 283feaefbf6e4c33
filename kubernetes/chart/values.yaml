# SPDX-License-Identifier: MIT
image:
  repository: localhost/shmd
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each namespace is a tenant on each node.
tenants:
  # For each device (host, cuda:0, or cuda for every such card), a size or a share of its capacity.
  # A tenant has no memory on other devices.
  quotas:
    host: 50%
  # A tenant's sets go once it has had no client for this long, as in 12h.
  keepIdle: never
  # Either key replaces the one above whole, for that namespace:
  #   team-a: {quotas: {host: 6Gi, cuda: 40Gi}, keepIdle: 12h}
  namespaces: {}

# Models that are loaded on each node, each into a heap of its own name, for the namespaces in
# "readers" ("*" is all). "path" is below daemon.models. On a card, readers can write too, which
# "trustReaders: true" accepts.
#   llama: {path: Llama-3.1-8B, readers: [team-a, team-b], device: host, variant: fp16}
sets: {}

daemon:
  # With false, the driver uses each node's own shmd.service, as Ascend needs.
  enabled: true
  # What the keeper takes on each node. The host memory of all tenants and sets is charged to it.
  # They can use it up to Bookkeeping=, which stays free: a quarter of this or of the front end's
  # limit, whichever is less.
  # A running keeper keeps its limit, runtimeClassName and env until you delete its pod.
  memory: 8Gi
  # As in localhost/shmd:0.3. By default the keepers stay with the image that they were installed with.
  keeperImage: ""
  # A volume with the files of "sets", such as {hostPath: {path: /srv/models}}.
  models: {}
  # More for shmd.conf(5).
  config: ""
  # The user and group of keeper and front end. Nothing else on the nodes should have them.
  # Choose it once: a front end refuses another user's keeper and tenants.
  uid: 64517
  # For NVIDIA cards: "nvidia", and [{name: NVIDIA_VISIBLE_DEVICES, value: all}].
  runtimeClassName: ""
  env: []
  # The front end's.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

driver:
  kubeletFolder: /var/lib/kubelet
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}

metrics:
  enabled: true
  port: 9464
  # Metrics name every tenant's heaps and channels, so a NetworkPolicy admits only these namespaces.
  namespaces: [monitoring]
  # For the Prometheus Operator. The pods also have the prometheus.io annotations.
  podMonitor: false
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
