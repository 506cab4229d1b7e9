{{/* Empty unless the server is a group. With --reuse-values, the key may be absent. */}}
{{- define "sparsed.groupSize" -}}
{{- $size := (.Values.group | default dict).size | default 1 | int }}
{{- if gt $size 1 }}{{ $size }}{{ end }}
{{- end }}

{{- define "sparsed.groupSecret" -}}
{{- if include "sparsed.groupSize" . }}
{{- .Values.group.secretName | default (print (include "sparsed.name" .) "-group") }}
{{- end }}
{{- end }}

{{/* The flags that all ranks have. */}}
{{- define "sparsed.groupArgs" -}}
- --group-size={{ include "sparsed.groupSize" . }}
- --group-address={{ include "sparsed.host" (list . 0) }}:7772
- --group-secret=/etc/sparsed/group/secret
{{- end }}

{{- define "sparsed.rankSelector" -}}
{{ include "sparsed.selector" . | replace "component: server" "component: rank" }}
{{- end }}

{{/* A LabelSelector for the pods of all ranks. */}}
{{- define "sparsed.groupPods" -}}
{{- $labels := omit (include "sparsed.selector" . | fromYaml) "app.kubernetes.io/component" }}
{{- $component := dict "key" "app.kubernetes.io/component" "operator" "In" "values" (list "server" "rank") }}
{{- dict "matchLabels" $labels "matchExpressions" (list $component) | toJson }}
{{- end }}
