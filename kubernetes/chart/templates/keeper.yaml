# SPDX-License-Identifier: MIT
{{- if .Values.daemon.enabled }}
{{- $uid := int .Values.daemon.uid }}
{{ include "shmd.daemonSet" (list . "keeper") }}
    spec:
      {{- include "shmd.pod" . | nindent 6 }}
      {{- with .Values.daemon.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      initContainers:
        # The kubelet makes the folders for root.
        - name: folders
          {{- include "shmd.keeperImage" . | nindent 10 }}
          command: [chown, "{{ $uid }}:{{ $uid }}", /run/shmd, /run/shmd-tenants, /run/shmd-keeper]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          resources:
            limits: {memory: 64Mi}
          volumeMounts:
            - {name: shmd, mountPath: /run/shmd}
            - {name: shmd-tenants, mountPath: /run/shmd-tenants}
            - {name: shmd-keeper, mountPath: /run/shmd-keeper}
      containers:
        - name: keeper
          {{- include "shmd.keeperImage" . | nindent 10 }}
          command: [shmd, --keeper, --socket=/run/shmd-keeper/keeper.sock]
          env: {{ toJson .Values.daemon.env }}
          {{- include "shmd.unprivileged" $uid | nindent 10 }}
          resources:
            requests: {cpu: 100m, memory: {{ .Values.daemon.memory }}}
            limits: {memory: {{ .Values.daemon.memory }}}
          # No liveness probe: a restart would cost everybody's memory.
          readinessProbe:
            exec: {command: [test, -S, /run/shmd-keeper/keeper.sock]}
            timeoutSeconds: 30
          volumeMounts:
            - {name: shmd-keeper, mountPath: /run/shmd-keeper}
            - {name: config, mountPath: /etc/shmd, readOnly: true}
      volumes:
        {{- range list "shmd" "shmd-tenants" "shmd-keeper" }}
        {{- include "shmd.folder" (list $ .) | nindent 8 }}
        {{- end }}
        - {name: config, configMap: {name: shmd}}
{{- end }}
