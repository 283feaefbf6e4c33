# SPDX-License-Identifier: MIT
{{- if and (not .Values.daemon.enabled) (or .Values.sets .Values.daemon.config) }}
{{- fail "sets and daemon.config are for the chart's daemon: a node's own shmd reads /etc/shmd/shmd.conf" }}
{{- end }}
{{- if and .Values.sets (not .Values.daemon.models) }}
{{- fail "sets needs daemon.models, the volume that has their files" }}
{{- end }}
{{- if .Values.daemon.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: shmd
  namespace: {{ .Release.Namespace }}
  labels: {{- include "shmd.labels" "front" | nindent 4 }}
data:
  shmd.conf: {{ include "shmd.conf" . | quote }}
{{- end }}
