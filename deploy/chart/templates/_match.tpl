{{- /* The volumes of a pod or of a Job's pods, in CEL. Each field is optional, so no object makes it fail. */}}
{{- define "volumes" -}}
dyn(object).?spec.?template.?spec.?volumes.or(dyn(object).?spec.?volumes).orValue([])
{{- end }}

{{- /* A policy for all namespaces begins with this. The rest of it is not evaluated for other workloads, so its errors cannot block them. */}}
{{- define "onlySupervised" }}
  matchConditions:
    - name: supervised
      expression: {{ printf "%s.exists(v, has(v.csi) && v.csi.driver == 'agent-supervisor.csi')" (include "volumes" .) | quote }}
{{- end }}
