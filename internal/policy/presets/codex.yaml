command: [codex]
network:
  allow: [auth.openai.com:443, chatgpt.com:443]
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_BASE_URL, key_env: OPENAI_API_KEY}
