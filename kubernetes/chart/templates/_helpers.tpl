{{/* SPDX-License-Identifier: MIT */}}

{{/* The start of a DaemonSet, down to the labels of its pods. Takes (list $ COMPONENT). */}}
{{- define "shmd.daemonSet" -}}
{{- $ := first . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shmd-{{ last . }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "shmd.labels" (last .) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "shmd.labels" (last .) | nindent 6 }}
  updateStrategy:
    {{- /* The memory ends with the keeper, so only an administrator replaces it. */}}
    type: {{ eq (last .) "keeper" | ternary "OnDelete" "RollingUpdate" }}
  template:
    metadata:
      labels: {{- include "shmd.labels" (last .) | nindent 8 }}
{{- end }}

{{- define "shmd.labels" -}}
app.kubernetes.io/name: shmd
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Administrators must be in the daemon's pid namespace, and listings show the node's pids. */}}
{{- define "shmd.pod" -}}
hostPID: true
{{ include "shmd.plainPod" . }}
{{- end }}

{{- define "shmd.plainPod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
priorityClassName: {{ quote .Values.priorityClassName }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{- define "shmd.imageName" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "shmd.image" -}}
image: {{ include "shmd.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* "helm upgrade --wait" would wait in vain for keepers whose template has changed, so they keep
     their image. A keeper that has never run is not worth that. */}}
{{- define "shmd.keeperImage" -}}
{{- $image := include "shmd.imageName" . }}
{{- $installed := lookup "apps/v1" "DaemonSet" .Release.Namespace "shmd-keeper" }}
{{- if dig "status" "numberReady" 0 $installed }}
{{- $image = (first $installed.spec.template.spec.containers).image }}
{{- end -}}
image: {{ .Values.daemon.keeperImage | default $image | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the uid. */}}
{{- define "shmd.unprivileged" -}}
securityContext:
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A folder of the node's /run, as a volume of the same name. Takes (list $ NAME). The chart's
     daemon has folders of its own, so that it never takes over those of a node's shmd. */}}
{{- define "shmd.folder" -}}
- name: {{ last . }}
  hostPath:
    {{- if (first .).Values.daemon.enabled }}
    path: /run/shmd-kubernetes/{{ last . }}
    {{- else }}
    path: /run/{{ last . }}
    {{- end }}
    type: DirectoryOrCreate
{{- end }}

{{/* Has the socket on which the driver gives the metrics to their server. */}}
{{- define "shmd.metricsFolder" -}}
- {name: metrics, hostPath: {path: /run/shmd-kubernetes/metrics, type: DirectoryOrCreate}}
{{- end }}

{{- define "shmd.conf" -}}
[Device host]
Capacity={{ .Values.daemon.memory }}
{{- range $name, $set := .Values.sets }}

[Heap {{ $name }}]
Device={{ $set.device | default "host" }}
Readers=tenant:{{ join " tenant:" $set.readers }}
TrustReaders={{ $set.trustReaders | default false }}

[Set {{ $name }}]
Path="/models/{{ $set.path }}"
Heap={{ $name }}
{{- with $set.variant }}
Variant="{{ . }}"
{{- end }}
{{- end }}

{{ .Values.daemon.config }}
{{- end }}
