# SPDX-License-Identifier: MIT
{{- $kubelet := .Values.driver.kubeletFolder }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: shmd.csi
  labels: {{- include "shmd.labels" "driver" | nindent 4 }}
spec:
  attachRequired: false
  # The namespace that the kubelet adds is all that tells tenants apart.
  podInfoOnMount: true
  volumeLifecycleModes: [Ephemeral]
  # Or a pod's fsGroup would be given to the folder that its whole namespace shares.
  fsGroupPolicy: None
---
{{ include "shmd.daemonSet" (list . "driver") }}
      {{- if .Values.metrics.enabled }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote .Values.metrics.port }}
      {{- end }}
    spec:
      {{- include "shmd.pod" . | nindent 6 }}
      containers:
        - name: driver
          {{- include "shmd.image" . | nindent 10 }}
          command: [python3, -m, shmd_csi, driver]
          args:
            - --kubelet={{ $kubelet }}
            - --node=$(NODE)
            - {{ printf "--tenants=%s" (toJson .Values.tenants) | quote }}
            {{- if .Values.daemon.enabled }}
            - --all-tenants
            {{- end }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          # Only a privileged container's mounts can reach the node.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.driver.resources }}
          startupProbe:
            exec: {command: [python3, -m, shmd_csi, probe, "--kubelet={{ $kubelet }}"]}
            periodSeconds: 2
            timeoutSeconds: 60
            failureThreshold: 300
          livenessProbe:
            exec: {command: [python3, -m, shmd_csi, probe, "--kubelet={{ $kubelet }}"]}
            periodSeconds: 60
            timeoutSeconds: 60
          volumeMounts:
            - {name: shmd, mountPath: /run/shmd, readOnly: true}
            # The pods' mounts inherit that it is read-only.
            - {name: shmd-tenants, mountPath: /run/shmd-tenants, readOnly: true}
            - {name: registry, mountPath: {{ $kubelet }}/plugins_registry}
            - {name: pods, mountPath: {{ $kubelet }}/pods, mountPropagation: Bidirectional}
        {{- if .Values.metrics.enabled }}
        - name: metrics
          {{- include "shmd.image" . | nindent 10 }}
          command: [python3, -m, shmd_csi, metrics]
          args: ["--address=$(ADDRESS)", "--port={{ .Values.metrics.port }}"]
          env:
            - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          {{- /* Only an administrator sees every tenant. */}}
          {{- include "shmd.unprivileged" (ternary .Values.daemon.uid 0 .Values.daemon.enabled) | nindent 10 }}
          resources: {{ toJson .Values.metrics.resources }}
          livenessProbe:
            tcpSocket: {port: metrics}
            periodSeconds: 60
            timeoutSeconds: 30
          volumeMounts:
            - {name: shmd, mountPath: /run/shmd, readOnly: true}
        {{- end }}
      volumes:
        {{- range list "shmd" "shmd-tenants" }}
        {{- include "shmd.folder" (list $ .) | nindent 8 }}
        {{- end }}
        - {name: registry, hostPath: {path: {{ $kubelet }}/plugins_registry, type: Directory}}
        - {name: pods, hostPath: {path: {{ $kubelet }}/pods, type: Directory}}
