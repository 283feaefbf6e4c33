# SPDX-License-Identifier: MIT
{{- if .Values.metrics.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shmd-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "shmd.labels" "driver" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "shmd.labels" "driver" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                values: {{ append .Values.metrics.namespaces .Release.Namespace | toJson }}
{{- if .Values.metrics.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: shmd
  namespace: {{ .Release.Namespace }}
  labels: {{- include "shmd.labels" "driver" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "shmd.labels" "driver" | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
