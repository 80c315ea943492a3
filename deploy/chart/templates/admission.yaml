{{- if .Values.admission.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: c
      expression: object.spec.containers[0]
    - name: ours
      expression: >-
        object.spec.?volumes.orValue([]).filter(v, has(v.csi) && v.csi.driver == 'agent-supervisor.csi').map(v, v.name)
    - name: mounts
      expression: variables.c.?volumeMounts.orValue([])
  validations:
    - message: this namespace takes only supervised pods; write one with "supervisor kube manifest"
      expression: >-
        variables.c.?command.orValue([]) == ['/run/supervisor/pod'] && size(variables.c.?args.orValue([])) == 0 &&
        variables.mounts.exists(m, m.mountPath == '/run/supervisor' && m.name in variables.ours && !has(m.subPath) && !has(m.subPathExpr))
    - message: a supervised pod has one container, and no init or ephemeral ones, since they would not be supervised
      expression: >-
        size(object.spec.containers) == 1 && size(object.spec.?initContainers.orValue([])) == 0 &&
        size(object.spec.?ephemeralContainers.orValue([])) == 0
    - message: a supervised pod has no hooks or probes, since they would not be supervised
      expression: >-
        !has(variables.c.lifecycle) && !has(variables.c.startupProbe) && !has(variables.c.livenessProbe) && !has(variables.c.readinessProbe)
    - message: a supervised pod mounts nothing but /run/supervisor, /run/parcel and /workspace; set automountServiceAccountToken to false
      expression: >-
        variables.mounts.all(m, m.mountPath in ['/run/supervisor', '/run/parcel', '/workspace']) && !has(variables.c.volumeDevices) &&
        variables.c.?terminationMessagePath.orValue('/dev/termination-log') == '/dev/termination-log'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-exec
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CONNECT], resources: [pods/exec]}
  validations:
    # "supervisor kube fetch" and "ps" use this one command.
    - message: a command run by "kubectl exec" would not be supervised, so this namespace refuses it
      expression: object.command == ['/run/supervisor/pod', 'send']
---
# A unit's log names its submitter, so in no namespace may anyone give another's name.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-submitter
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
  {{- include "onlySupervised" . }}
  variables:
    - name: volumes
      expression: {{ include "volumes" . | quote }}
  validations:
    # Only the controller of Jobs, whose templates were checked here, may write their status.
    - message: a supervised pod names as its submitter only the user who creates it; remove the attribute "submitter"
      expression: >-
        variables.volumes.all(v, !has(v.csi) || v.csi.driver != 'agent-supervisor.csi' ||
        !has(v.csi.volumeAttributes) || !('submitter' in v.csi.volumeAttributes) || v.csi.volumeAttributes['submitter'] == request.userInfo.username) ||
        request.kind.kind == 'Pod' && authorizer.group('batch').resource('jobs').subresource('status').namespace(request.namespace).check('update').allowed()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-submitter
spec:
  policyName: {{ .Release.Name }}-submitter
  validationActions: [Deny]
{{- range list "pods" "exec" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $.Release.Name }}-{{ . }}
spec:
  policyName: {{ $.Release.Name }}-{{ . }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: {{ $.Values.admission.label | quote }}, operator: Exists}
{{- end }}
{{- end }}
