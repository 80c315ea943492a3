command: [claude]
cache: true
expect: [.claude/settings.local.json*] # where it would save "don't ask again"
network:
  allow:
    - platform.claude.com:443 # signing in, and refreshing the login
  routes:
    anthropic: {upstream: "https://api.anthropic.com", url_env: ANTHROPIC_BASE_URL, key_env: ANTHROPIC_API_KEY, header: x-api-key}
