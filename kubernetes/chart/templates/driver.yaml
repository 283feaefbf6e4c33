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
    spec:
      {{- include "shmd.pod" . | nindent 6 }}
      serviceAccountName: shmd-driver
      containers:
        - name: driver
          {{- include "shmd.image" . | nindent 10 }}
          command: [python3, -m, shmd_csi, driver]
          args:
            - --kubelet={{ $kubelet }}
            - --node=$(NODE)
            - {{ printf "--tenants=%s" (toJson .Values.tenants) | quote }}
            - --folder=/run/writable-tenants
            - --account=/run/account
            {{- if .Values.metrics.enabled }}
            - --metrics=/run/metrics/metrics.sock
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
            - {name: shmd-tenants, mountPath: /run/writable-tenants}
            - {name: account, mountPath: /run/account, readOnly: true}
            - {name: metrics, mountPath: /run/metrics}
            - {name: registry, mountPath: {{ $kubelet }}/plugins_registry}
            - {name: pods, mountPath: {{ $kubelet }}/pods, mountPropagation: Bidirectional}
      volumes:
        {{- range list "shmd" "shmd-tenants" }}
        {{- include "shmd.folder" (list $ .) | nindent 8 }}
        {{- end }}
        {{- include "shmd.metricsFolder" . | nindent 8 }}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
        - {name: registry, hostPath: {path: {{ $kubelet }}/plugins_registry, type: Directory}}
        - {name: pods, hostPath: {path: {{ $kubelet }}/pods, type: Directory}}
