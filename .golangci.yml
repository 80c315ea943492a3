version: "2"
run:
  build-tags: [netgo, osusergo, cluster, projects, systemd]
linters:
  default: standard
  enable: [depguard, errorlint, funlen, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    # Imports point down the layers of docs/development.md. Each rule names the packages of one
    # layer under "deny", and under "files" all that lies below that layer.
    depguard:
      rules:
        host:
          list-mode: lax
          files:
            - "!$test"
            - &base "${base-path}/{internal/{safefs,text,pattern,shell,credential,wire,caller,inherit,inotify,proc,program,spelling,stall,supervised,terminal},internal/identity/{ledger,outbox,receipt,statement},supervisor/{identity,redact}}/**"
          deny:
            - pkg: github.com/containerd # identity and redact build without it
            - pkg: agent-supervisor/internal/agents
            - pkg: agent-supervisor/internal/buildcache
            - pkg: agent-supervisor/internal/control
            - pkg: agent-supervisor/internal/git/
            - pkg: agent-supervisor/internal/held
            - pkg: agent-supervisor/internal/hostimage
            - pkg: agent-supervisor/internal/imports
            - pkg: agent-supervisor/internal/logfile
            - pkg: agent-supervisor/internal/loopback
            - pkg: agent-supervisor/internal/mountfd
            - pkg: agent-supervisor/internal/mounttable
            - pkg: agent-supervisor/internal/setup
            - pkg: agent-supervisor/internal/state
        policy:
          list-mode: lax
          files:
            - "!$test"
            - *base
            - &host "${base-path}/internal/{agents,buildcache,control,git/{command,draft,gitdir,ignore,index},held,hostimage,imports,logfile,loopback,mountfd,mounttable,setup,state}/**"
          deny:
            - pkg: agent-supervisor/images
            - pkg: agent-supervisor/policy
        audit:
          list-mode: lax
          files: ["!$test", *base, *host, &policy "${base-path}/{images,policy}/**"]
          deny:
            - pkg: agent-supervisor/audit
            - pkg: agent-supervisor/internal/audittext
            - pkg: agent-supervisor/internal/egress
            - pkg: agent-supervisor/internal/fileop
            - pkg: agent-supervisor/internal/git/history
            - pkg: agent-supervisor/internal/git/rules
            - pkg: agent-supervisor/internal/git/settings
            - pkg: agent-supervisor/internal/keys
            - pkg: agent-supervisor/internal/recorder
            - pkg: agent-supervisor/internal/requests
            - pkg: agent-supervisor/internal/secrets
            - pkg: agent-supervisor/internal/spend
        mounts:
          list-mode: lax
          files:
            - "!$test"
            - *base
            - *host
            - *policy
            - &audit "${base-path}/{audit,internal/{audittext,egress,fileop,git/{history,rules,settings},keys,recorder,requests,rig,secrets,spend}}/**"
          deny:
            - pkg: agent-supervisor/mounts
        watchers:
          list-mode: lax
          files: ["!$test", *base, *host, *policy, *audit, &mounts "${base-path}/mounts/**"]
          deny:
            - pkg: agent-supervisor/internal/changes
            - pkg: agent-supervisor/internal/git/follow
            - pkg: agent-supervisor/internal/git/pending
            - pkg: agent-supervisor/internal/git/outgoing
            - pkg: agent-supervisor/internal/git/remote
            - pkg: agent-supervisor/internal/git/repos
            - pkg: agent-supervisor/internal/git/sign
            - pkg: agent-supervisor/internal/git/view
            - pkg: agent-supervisor/internal/identity/continuity
            - pkg: agent-supervisor/internal/prune
            - pkg: agent-supervisor/internal/rulewatch
        sandbox:
          list-mode: lax
          files:
            - "!$test"
            - *base
            - *host
            - *policy
            - *audit
            - *mounts
            - &watchers "${base-path}/internal/{changes,git/{follow,outgoing,pending,remote,repos,sign,view},identity/continuity,prune,rulewatch}/**"
          deny:
            - pkg: agent-supervisor/sandbox
        supervisor:
          list-mode: lax
          files: ["!$test", *base, *host, *policy, *audit, *mounts, *watchers, "${base-path}/sandbox/**"]
          deny:
            - pkg: agent-supervisor/supervisor$
        no-layer:
          list-mode: lax
          files:
            - ${base-path}/internal/**
            - "!${base-path}/internal/{safefs,text,pattern,shell,credential,wire,caller,inherit,inotify,proc,program,spelling,stall,supervised,terminal,identity/{ledger,outbox,receipt,statement}}/**"
            - "!${base-path}/internal/{agents,buildcache,control,git/{command,draft,gitdir,ignore,index},held,hostimage,imports,logfile,loopback,mountfd,mounttable,setup,state}/**"
            - "!${base-path}/internal/{audittext,egress,fileop,git/{history,rules,settings},keys,recorder,requests,rig,secrets,spend}/**"
            - "!${base-path}/internal/{changes,git/{follow,outgoing,pending,remote,repos,sign,view},identity/continuity,prune,rulewatch}/**"
          deny:
            - {pkg: agent-supervisor, desc: give this package a layer in .golangci.yml}
        tests-only:
          list-mode: lax
          files: ["$all", "!$test", "!${base-path}/test/**"]
          deny:
            - pkg: agent-supervisor/internal/rig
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
