# SPDX-License-Identifier: MIT
image: {pullPolicy: Never}
tenants:
  quotas: {host: 64Mi}
  namespaces:
    team-a: {quotas: {host: 512Mi}}
sets:
  llama: {path: Llama-3.1-8B, readers: [team-a, team-c]}
daemon:
  memory: 1Gi
  models: {hostPath: {path: /var/lib/models}}
