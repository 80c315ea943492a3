command: [aider]
protect: [.aider.conf.yml, .aider.model.settings.yml] # they name commands to run, and where requests go
network:
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_API_BASE, key_env: OPENAI_API_KEY}
    anthropic: {upstream: "https://api.anthropic.com", url_env: ANTHROPIC_API_BASE, key_env: ANTHROPIC_API_KEY, header: x-api-key}
