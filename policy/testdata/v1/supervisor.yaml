# Every key of version 1.
version: 1
workloads:
  base:
    protect: [tests/golden]
    env: {CI: "1", LEVEL: base}
    limits: {memory: 4GiB, cpus: 2}
  coder:
    extends: base
    command: [make, test]
    image: busybox:1
    workspace: .
    mode: staged
    protect:
      - "**/*.snap"
    hide: [.env]
    unprotect: [.vscode]
    expect: [.git/config]
    mounts: [{source: ~/cache}, {source: ~/cache, target: /out, writable: true}]
    env:
      LEVEL: coder
      EDITOR:
    secrets: [{env: NPM_TOKEN}, {env: KEY, file: ~/key}]
    canaries: [{env: DEPLOY_TOKEN}, {file: ~/.aws/credentials}]
    stop_on_leak: true
    network:
      mode: proxy
      allow: ["*.example.com", "127.0.0.1:5432", old.example.org:8443]
      publish: [3000]
      disallow: [old.example.org]
      routes:
        model: {upstream: "https://model.example.com/v1", url_env: MODEL_URL, key_env: MODEL_KEY, header: x-api-key}
    seccomp: {allow: [keyctl], deny: [ptrace]}
    limits: {cpus: 0.5, pids: 2048, timeout: 30m}
    identity:
      agent: billing-bot
      values: [SOUL.md]
      goals: [identity/goals.md]
      commitments: [identity/commitments.md]
      policies: [AGENTS.md]
      capabilities: [skills]
      architecture: [identity/model.yaml]
      memory: [notes]
      on_altering: halt
      ephemeral: true
      parties:
        - {name: ops, key: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEKdxX3jT3xHmdmYAsiRyChRB7r2VQFbtfz20o25Gpmf", notify: {file: /srv/notices}}
        - {name: legal, notify: {command: [logger]}}
        - {name: billing, notify: {webhook: "https://example.com/hook", secret_env: HOOK_SECRET}}
