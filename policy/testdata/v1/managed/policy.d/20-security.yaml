version: 1
require:
  hide: [/srv/payroll]
permit:
  devices: [/dev/kvm]
  seccomp.allow: []
