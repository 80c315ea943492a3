command: [codex]
protect: ["**/AGENTS.override.md"] # read in place of AGENTS.md
network:
  allow:
    - auth.openai.com:443 # signing in, and refreshing the login
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_BASE_URL, key_env: OPENAI_API_KEY}
    chatgpt: {upstream: "https://chatgpt.com/backend-api", url_env: CHATGPT_BASE_URL}
