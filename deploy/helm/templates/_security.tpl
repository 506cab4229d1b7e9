{{/* Empty unless the chart makes the certificate. */}}
{{- define "sparsed.makesTls" -}}
{{- if not (or .Values.allowUnprotected .Values.tls.secretName) }}yes{{ end }}
{{- end }}

{{/* Empty unless the chart makes a token. */}}
{{- define "sparsed.makesToken" -}}
{{- if not (or .Values.allowUnprotected .Values.tokens.secretName .Values.tls.clientCaSecretName) }}yes{{ end }}
{{- end }}

{{/* Empty if the server needs no --insecure. */}}
{{- define "sparsed.insecure" -}}
{{- $protected := and .Values.tls.secretName (or .Values.tokens.secretName .Values.tls.clientCaSecretName) }}
{{- if and .Values.allowUnprotected (not $protected) }}yes{{ end }}
{{- end }}

{{/* With the next, this meets the Pod Security Standard "restricted". */}}
{{- define "sparsed.pod" -}}
automountServiceAccountToken: false
{{- /* A Service named sparsed would set SPARSED_* variables, which the programs take for flags. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "sparsed.container" -}}
image: {{ include "sparsed.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/*
These two take a dictionary from a folder of /etc/sparsed to a Secret's name and keys. A whole folder
is mounted, since Kubernetes does not update a single file.
*/}}
{{- define "sparsed.secretMounts" -}}
{{- range $folder, $secret := . }}
{{- if first $secret }}
- {name: {{ $folder }}, mountPath: /etc/sparsed/{{ $folder }}, readOnly: true}
{{- end }}
{{- end }}
{{- end }}

{{- define "sparsed.secretVolumes" -}}
{{- range $folder, $secret := . }}
{{- if first $secret }}
- name: {{ $folder }}
  secret:
    secretName: {{ first $secret | quote }}
    defaultMode: 288 # 0440
    items:
      {{- range rest $secret }}
      - {key: {{ . }}, path: {{ . }}}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
