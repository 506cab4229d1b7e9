{{/* What the pods of a server and of its other ranks have in common. */}}

{{/* The Secret with the server's certificate, if it has one. */}}
{{- define "sparsed.tlsSecret" -}}
{{- $own := print (include "sparsed.name" .) "-server" }}
{{- empty (include "sparsed.makesTls" .) | ternary .Values.tls.secretName $own }}
{{- end }}

{{/* In JSON, the part of a container's resources that claims the GPU. It may be empty. */}}
{{- define "sparsed.claims" -}}
{{- $claims := and (eq .Values.backend "cuda") (not (empty .Values.gpuClaimTemplate)) }}
{{- ternary (dict "claims" (list (dict "name" "gpu"))) dict $claims | toJson }}
{{- end }}

{{- define "sparsed.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- with include "sparsed.claims" . | fromJson }}
{{- $resources = merge $resources . }}
{{- else }}
{{- if eq .Values.backend "cuda" }}
{{- $resources = merge (dict "limits" (dict .Values.gpuResource 1)) $resources }}
{{- end }}
{{- end }}
{{- toJson $resources }}
{{- end }}

{{- define "sparsed.serverPod" -}}
{{- $v := .Values }}
{{- include "sparsed.pod" . }}
terminationGracePeriodSeconds: {{ add $v.drainSeconds 10 }}
{{- range list "runtimeClassName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if get $v . }}
{{ . }}: {{ get $v . | toJson }}
{{- end }}
{{- end }}
{{- if include "sparsed.claims" . | fromJson }}
resourceClaims:
  - {name: gpu, resourceClaimTemplateName: {{ quote $v.gpuClaimTemplate }}}
{{- end }}
{{- end }}

{{- define "sparsed.serverArgs" -}}
{{- $v := .Values -}}
- --backend={{ $v.backend }}
- --log-level={{ $v.logLevel }}
- --log-format={{ $v.logFormat }}
{{- if or $v.memoryLimit (ne $v.backend "cuda") }}
- --memory-limit={{ $v.memoryLimit | default "4GiB" }}
{{- end }}
{{- if include "sparsed.insecure" . }}
- --insecure
{{- end }}
{{- range $v.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
