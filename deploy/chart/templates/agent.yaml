{{- $policyFiles := include "policyFiles" . | fromJson }}
# The agent has no role and no token: all that it knows of a pod, the kubelet tells it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: agent-supervisor
      app.kubernetes.io/instance: {{ .Release.Name }}
  updateStrategy:
    # A policy that cannot be read leaves agents unready, which must not keep the other nodes on the old one.
    rollingUpdate: {maxUnavailable: {{ if $policyFiles }}100%{{ else }}25%{{ end }} }
  template:
    metadata:
      labels: *labels
      annotations:
        # A new policy replaces the agents, so it binds once they are ready. Units run on.
        agent-supervisor/policy: {{ toJson $policyFiles | sha256sum }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ .Values.port | quote }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      dnsPolicy: Default
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: agent
          image: {{ required "set image to where you have pushed the agent's image" .Values.image | quote }}
          args:
            - agent
            - --node=$(NODE)
            - --kubelet-dir={{ .Values.kubeletDir }}
            - --volume-label={{ .Values.seLinuxVolumeLabel }}
            - --listen=:{{ .Values.port }}
            - --max-run-bytes={{ int64 .Values.maxRunBytes }}
            - --keep-bytes={{ int64 .Values.keepBytes }}
            - --keep-for={{ .Values.keepFor }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            # The default profiles forbid mounts and namespaces.
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {{ toJson .Values.seLinuxOptions }}
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # to make namespaces and mounts
                - SYS_CHROOT # to enter a mount namespace
                - SYS_PTRACE # to look at a pod's process, and to read the paths in a unit's calls
                - NET_ADMIN # to set up the unit's own network
                - SETUID # to become the pod's user
                - SETGID
                - SETPCAP # to leave the unit no capability
                - KILL # to end a unit
                - CHOWN # these three, for the files of the pod's user
                - DAC_OVERRIDE
                - FOWNER
          volumeMounts:
            - {name: kubelet, mountPath: {{ .Values.kubeletDir | quote }}}
            - {name: run, mountPath: /run/agent-supervisor}
            {{- if $policyFiles }}
            - {name: policy, mountPath: /etc/agent-supervisor, readOnly: true}
            {{- end }}
      volumes:
        {{- if $policyFiles }}
        - name: policy
          configMap:
            name: {{ .Release.Name }}-policy
            items:
              {{- range $key, $_ := $policyFiles }}
              - {key: {{ quote $key }}, path: {{ regexReplaceAll "^d\\." $key "policy.d/" | quote }}}
              {{- end }}
        {{- end }}
        - {name: kubelet, hostPath: {path: {{ .Values.kubeletDir | quote }}, type: Directory}}
        - {name: run, hostPath: {path: /run/agent-supervisor, type: DirectoryOrCreate}}
