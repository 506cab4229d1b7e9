{{- $v := .Values }}
{{- $name := include "sparsed.name" . }}
{{- $makesTls := include "sparsed.makesTls" . }}
{{- $makesToken := include "sparsed.makesToken" . }}
{{- if or $makesTls $makesToken }}
{{- /* An upgrade keeps what the servers' Secret holds, and the clients' is copied from that. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (print $name "-server")).data | default dict }}
{{- if not (and (get $data "ca.crt") (get $data "tls.crt") (get $data "tls.key")) }}
{{- $service := print $name "." .Release.Namespace ".svc" }}
{{- $hosts := list "localhost" }}
{{- range list $service (print $service ".cluster.local") }}
{{- $hosts = concat $hosts (list . (print "*." .)) }}
{{- end }}
{{- $authority := genCA "sparsed authority" 3650 }}
{{- $server := genSignedCert "sparsed" (list "127.0.0.1") $hosts 3650 $authority }}
{{- $_ := set $data "ca.crt" (b64enc $authority.Cert) }}
{{- $_ = set $data "tls.crt" (b64enc $server.Cert) }}
{{- $_ = set $data "tls.key" (b64enc $server.Key) }}
{{- end }}
{{- $token := get $data "token" | b64dec | default (randAlphaNum 40) }}
{{- $_ := set $data "token" (b64enc $token) }}
{{- $_ = set $data "tokens" (print "sha256:" (sha256sum $token) " default admin\n" | b64enc) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sparsed.metadata" . | fromYaml | merge (dict "name" (print $name "-server")) | toYaml | nindent 2 }}
data:
  {{- toYaml $data | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "sparsed.metadata" . | fromYaml | merge (dict "name" (print $name "-client")) | toYaml | nindent 2 }}
data:
  {{- if $makesTls }}
  ca.crt: {{ get $data "ca.crt" }}
  {{- end }}
  {{- if $makesToken }}
  token: {{ get $data "token" }}
  {{- end }}
{{- end }}
