apiVersion: v2
name: agent-supervisor
description: The node agent that supervises pods made by "supervisor kube"
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
