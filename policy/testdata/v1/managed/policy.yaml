# What holds for every unit on the company's machines.
version: 1
require:
  protect: [.github/workflows, CODEOWNERS, "**/*.tf", deploy]
  hide: [~/.ssh, ~/.aws, ~/.kube, "**/.env", "**/*.pem", secrets]
  canaries: [{env: AWS_SECRET_ACCESS_KEY}]
  stop_on_leak: true
  guard: broker
  undo.disabled: false
  seccomp: {deny: [ptrace]}
  limits:
    timeout: 12h
    tokens: 50M
permit:
  extends: [claude-code, codex]
  network.allow: ["@npm", "@pypi", "@go", "@github", "*.corp.example", "db.corp.example:5432"]
  network.publish: [3000-3999]
  mounts: [/opt/datasets, "~/.cache:rw"]
  image: ["registry.corp.example/*", postgres, "redis:7*"]
  secrets: []
  env: [LANG, "LC_*", TZ]
  credentials: [github, npm]
  git.remote: [push]
  git.branches: ["agent/**"]
  unprotect: [AGENTS.md, .vscode]
