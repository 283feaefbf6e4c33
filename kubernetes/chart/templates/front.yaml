# SPDX-License-Identifier: MIT
{{- if .Values.daemon.enabled }}
{{ include "shmd.daemonSet" (list . "front") }}
      annotations:
        checksum/config: {{ include "shmd.conf" . | sha256sum }}
    spec:
      {{- include "shmd.pod" . | nindent 6 }}
      {{- with .Values.daemon.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: front
          {{- include "shmd.image" . | nindent 10 }}
          command:
            - sh
            - -c
            - |
              keeper=/run/shmd-keeper/keeper.sock
              test -S $keeper || echo "Waiting for this node's pod of shmd-keeper."
              until test -S $keeper; do sleep 0.2; done
              exec shmd --attach=$keeper --socket=/run/shmd/shmd.sock
          env: {{ toJson .Values.daemon.env }}
          {{- include "shmd.unprivileged" .Values.daemon.uid | nindent 10 }}
          resources: {{ toJson .Values.daemon.resources }}
          startupProbe:
            exec: {command: [shmctl, status]}
            periodSeconds: 2
            timeoutSeconds: 30
            failureThreshold: 300
          livenessProbe:
            exec: {command: [shmctl, status]}
            periodSeconds: 30
            timeoutSeconds: 30
          volumeMounts:
            - {name: shmd, mountPath: /run/shmd}
            - {name: shmd-tenants, mountPath: /run/shmd-tenants}
            - {name: shmd-keeper, mountPath: /run/shmd-keeper, readOnly: true}
            - {name: config, mountPath: /etc/shmd, readOnly: true}
            {{- if .Values.daemon.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        {{- range list "shmd" "shmd-tenants" "shmd-keeper" }}
        {{- include "shmd.folder" (list $ .) | nindent 8 }}
        {{- end }}
        - {name: config, configMap: {name: shmd}}
        {{- with .Values.daemon.models }}
        - {{ merge (dict "name" "models") . | toJson }}
        {{- end }}
{{- end }}
