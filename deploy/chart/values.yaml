# Where you have pushed the archive that "make image" builds. It must be set.
image: ""
imagePullSecrets: []

kubeletDir: /var/lib/kubelet

# What one unit may keep on its node, and how much of ended units a node keeps, for how long.
maxRunBytes: 1073741824
keepBytes: 4294967296
keepFor: 168h

# Probes and Prometheus metrics are served on this port of the agent's pod.
port: 9809

# In a namespace with this label, whatever its value, only supervised pods are admitted.
admission:
  enabled: true
  label: agent-supervisor/required

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}
