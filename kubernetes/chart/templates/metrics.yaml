# SPDX-License-Identifier: MIT
{{- if .Values.metrics.enabled }}
{{ include "shmd.daemonSet" (list . "metrics") }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote .Values.metrics.port }}
    spec:
      {{- /* It faces the network, so it has neither shmd's socket nor the node's pids. */}}
      {{- include "shmd.plainPod" . | nindent 6 }}
      containers:
        - name: metrics
          {{- include "shmd.image" . | nindent 10 }}
          command: [python3, -m, shmd_csi, metrics]
          args:
            - --address=$(ADDRESS)
            - --port={{ .Values.metrics.port }}
            - --source=/run/metrics/metrics.sock
          env:
            - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          {{- /* The driver gives its socket to this user. */}}
          {{- include "shmd.unprivileged" 65534 | nindent 10 }}
          resources: {{ toJson .Values.metrics.resources }}
          livenessProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - {name: metrics, mountPath: /run/metrics, readOnly: true}
      volumes:
        {{- include "shmd.metricsFolder" . | nindent 8 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shmd-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "shmd.labels" "metrics" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "shmd.labels" "metrics" | nindent 6 }}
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
  labels: {{- include "shmd.labels" "metrics" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "shmd.labels" "metrics" | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
