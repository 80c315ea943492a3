command: [copilot]
cache: true
network:
  allow:
    - api.github.com:443 # with a GitHub token, it looks up the account
    - "*.githubcopilot.com:443" # and then reaches its models here
  routes:
    provider: {upstream: "https://api.openai.com/v1", url_env: COPILOT_PROVIDER_ROUTE, key_env: COPILOT_PROVIDER_API_KEY}
