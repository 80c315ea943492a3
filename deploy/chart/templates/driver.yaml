apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: agent-supervisor.csi
spec:
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: None
  volumeLifecycleModes: [Ephemeral]
