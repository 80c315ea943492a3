command: [claude]
network:
  routes:
    anthropic: {upstream: "https://api.anthropic.com", url_env: ANTHROPIC_BASE_URL, key_env: ANTHROPIC_API_KEY, header: x-api-key}
