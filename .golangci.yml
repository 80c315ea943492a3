version: "2"
run:
  build-tags: [netgo, osusergo, cluster, projects, systemd]
linters:
  default: standard
  enable: [depguard, errorlint, funlen, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    # Imports point down: cmd > supervisor > sandbox > mounts > audit > policy, images > the leaves in internal.
    # A few packages in internal serve only supervisor and cmd, and lie just below them. The redactor is a leaf.
    depguard:
      rules:
        product:
          list-mode: lax
          files: ["$all", "!$test", "!${base-path}/test/**"]
          deny:
            - {pkg: agent-supervisor/test, desc: only tests use the rig}
        below-supervisor:
          list-mode: lax
          files: ["$all", "!$test", "!${base-path}/test/**", "!${base-path}/cmd/**", "!${base-path}/supervisor/**", "!${base-path}/examples/**"]
          allow: [agent-supervisor/supervisor/redact]
          deny:
            - {pkg: agent-supervisor/supervisor, desc: imports point down}
        below-services:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{sandbox,mounts,audit,policy,images,internal}/**
            - "!${base-path}/internal/{control,doctor,glance,prune,recorder,secrets,terminal}/**"
          deny:
            - {pkg: agent-supervisor/internal/control, desc: it serves supervisor and cmd}
            - {pkg: agent-supervisor/internal/doctor, desc: it serves supervisor and cmd}
            - {pkg: agent-supervisor/internal/glance, desc: it serves supervisor and cmd}
            - {pkg: agent-supervisor/internal/prune, desc: it serves supervisor and cmd}
            - {pkg: agent-supervisor/internal/recorder, desc: it serves supervisor and cmd}
            - {pkg: agent-supervisor/internal/secrets, desc: it serves supervisor and cmd}
            - {pkg: agent-supervisor/internal/terminal, desc: it serves supervisor and cmd}
        below-sandbox:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{mounts,audit,policy,images,internal}/**
            - "!${base-path}/internal/{control,doctor,prune,terminal}/**"
          deny:
            - {pkg: agent-supervisor/sandbox, desc: imports point down}
        below-mounts:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/{audit,policy,images,internal}/**
            - "!${base-path}/internal/{doctor,prune}/**"
          deny:
            - {pkg: agent-supervisor/mounts, desc: imports point down}
        below-audit:
          list-mode: lax
          files: ["!$test", "${base-path}/{policy,images}/**"]
          deny:
            - {pkg: agent-supervisor/audit, desc: imports point down}
        leaves:
          list-mode: lax
          files:
            - "!$test"
            - ${base-path}/internal/**
            - "!${base-path}/internal/{control,doctor,glance,prune,recorder,secrets,terminal}/**"
          deny:
            - {pkg: agent-supervisor/audit, desc: a leaf imports only leaves}
            - {pkg: agent-supervisor/images, desc: a leaf imports only leaves}
            - {pkg: agent-supervisor/policy, desc: a leaf imports only leaves}
            - {pkg: agent-supervisor/supervisor, desc: a leaf imports only leaves}
        portable:
          list-mode: lax
          files: ["!$test", "${base-path}/supervisor/{identity,redact}/**", "!${base-path}/supervisor/identity/continuity/**"]
          allow:
            - agent-supervisor/internal/nofollow
            - agent-supervisor/internal/text
            - agent-supervisor/internal/tree
            - agent-supervisor/supervisor/identity/internal
          deny:
            - {pkg: agent-supervisor, desc: identity and redact build without cgo and containerd}
            - {pkg: github.com/containerd, desc: identity and redact build without cgo and containerd}
    funlen: {lines: 90, statements: 60}
    nolintlint: {require-explanation: true, require-specific: true}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [funlen]}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
