command: [opencode]
cache: true
network:
  routes:
    anthropic: {upstream: "https://api.anthropic.com/v1", url_env: ANTHROPIC_BASE_URL, key_env: ANTHROPIC_API_KEY, header: x-api-key}
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_BASE_URL, key_env: OPENAI_API_KEY}
