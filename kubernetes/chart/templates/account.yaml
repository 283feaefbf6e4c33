# SPDX-License-Identifier: MIT
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shmd-driver
  namespace: {{ .Release.Namespace }}
  labels: {{- include "shmd.labels" "driver" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: shmd-driver
  labels: {{- include "shmd.labels" "driver" | nindent 4 }}
rules:
  # The kubelet tells the driver a namespace's name, but not its UID.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: shmd-driver
  labels: {{- include "shmd.labels" "driver" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: shmd-driver}
subjects:
  - kind: ServiceAccount
    name: shmd-driver
    namespace: {{ .Release.Namespace }}
