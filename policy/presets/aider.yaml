command: [aider]
cache: true
protect: [.env] # it loads that as options, which can name commands to run
network:
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_API_BASE, key_env: OPENAI_API_KEY}
    anthropic: {upstream: "https://api.anthropic.com", url_env: ANTHROPIC_API_BASE, key_env: ANTHROPIC_API_KEY, header: x-api-key}
