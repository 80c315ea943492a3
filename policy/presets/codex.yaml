command: [codex]
cache: true
network:
  allow:
    - auth.openai.com:443 # signing in, and refreshing the login
    - chatgpt.com:443 # with a ChatGPT login, it looks up the account, and insists on HTTPS for that
  routes:
    openai: {upstream: "https://api.openai.com/v1", url_env: OPENAI_BASE_URL, key_env: OPENAI_API_KEY}
    chatgpt: {upstream: "https://chatgpt.com/backend-api/codex", url_env: CHATGPT_CODEX_URL}
