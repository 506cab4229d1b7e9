{{/* A StatefulSet's name has at most 52 characters, since a label holds it with a hash. */}}
{{- define "sparsed.name" -}}
{{- $name := contains "sparsed" .Release.Name | ternary .Release.Name (print "sparsed-" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* The stable DNS name of a server, given the root and its ordinal. */}}
{{- define "sparsed.host" -}}
{{- $name := include "sparsed.name" (first .) -}}
{{ $name }}-{{ last . }}.{{ $name }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{/* Every server, as --server takes them. The Service's name would miss a pod that has no address. */}}
{{- define "sparsed.servers" -}}
{{- range until (int .Values.replicas) }}{{ if . }},{{ end }}{{ include "sparsed.host" (list $ .) }}:7770{{ end }}
{{- end }}

{{- define "sparsed.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "sparsed.selector" -}}
app.kubernetes.io/name: sparsed
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{- define "sparsed.metadata" -}}
name: {{ include "sparsed.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sparsed.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "sparsed.monitoringMetadata" -}}
{{ include "sparsed.metadata" . }}
{{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
