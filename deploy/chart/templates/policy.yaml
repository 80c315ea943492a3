{{- /* The managed policy's files, by their keys in the ConfigMap. One that is empty counts, and is refused. */}}
{{- define "policyFiles" }}
{{- $files := dict }}
{{- range $name, $content := .Values.policies }}
{{- $_ := set $files (printf "d.%s.yaml" $name) $content }}
{{- end }}
{{- if not (kindIs "invalid" .Values.policy) }}
{{- $_ := set $files "policy.yaml" .Values.policy }}
{{- end }}
{{- range $key, $content := $files }}
{{- $_ := set $files $key (ternary (toString $content) (toYaml $content) (kindIs "string" $content) | b64enc) }}
{{- end }}
{{- toJson $files }}
{{- end }}
{{- $files := include "policyFiles" . | fromJson }}
{{- if $files }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-policy
  namespace: {{ .Release.Namespace }}
binaryData: {{ toJson $files }}
---
# The kubelet does not tell the agent a container's image, so the volume names it, and this makes that true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-image
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/ephemeralcontainers]}
  {{- include "onlySupervised" . }}
    - {name: new-spec, expression: "oldObject == null || object.spec != oldObject.spec"}
  variables:
    - name: ours
      expression: >-
        object.spec.?volumes.orValue([]).filter(v, has(v.csi) && v.csi.driver == 'agent-supervisor.csi' &&
          has(v.csi.volumeAttributes) && 'image' in v.csi.volumeAttributes)
    {{- range $name := list "containers" "initContainers" "ephemeralContainers" }}
    - name: {{ $name }}Agree
      expression: >-
        variables.ours.all(v, object.spec.?{{ $name }}.orValue([]).all(c,
          c.image == v.csi.volumeAttributes['image'] || !c.?volumeMounts.orValue([]).exists(m, m.name == v.name)))
    {{- end }}
  validations:
    - message: the managed policy judges the image that the supervisor's volume names, so the container must have that one
      expression: variables.containersAgree && variables.initContainersAgree && variables.ephemeralContainersAgree
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-image
spec:
  policyName: {{ .Release.Name }}-image
  validationActions: [Deny]
{{- end }}
