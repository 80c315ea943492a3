# Where you have pushed the agent's image. It must be set.
image: ""
imagePullSecrets: []

kubeletDir: /var/lib/kubelet

# The managed policy for every unit on the cluster: --set-file policy=policy.yaml
policy: null
# The files of policy.d, by their names: --set-file policies.10-team=10-team.yaml
policies: {}

# These matter only where SELinux is on. The agent has the type of a privileged container,
# and gives the files in a pod's volume a label that containers may use.
seLinuxOptions: {type: spc_t, level: s0}
seLinuxVolumeLabel: system_u:object_r:container_file_t:s0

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
