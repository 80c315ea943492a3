apiVersion: v1
kind: ConfigMap
metadata:
  name: fix
  labels: {agent-supervisor/job: fix}
  annotations: {agent-supervisor/cancelled: "[5]"}
immutable: true
data:
  record: '{"v":1,"count":6,"pod":{"containers":[{"name":"unit","image":"example.com/unit:1"}]},"project":{"commits":["9b91ded0"],"prefix":"app/","protect":["golden"]}}'
  tasks: "a\nb\nc\nd\ne\nf"
