command: [gemini]
cache: true
network:
  allow:
    - oauth2.googleapis.com:443 # signing in, and refreshing the login
  routes:
    gemini: {upstream: "https://generativelanguage.googleapis.com", url_env: GOOGLE_GEMINI_BASE_URL, key_env: GEMINI_API_KEY, header: x-goog-api-key}
    code-assist: {upstream: "https://cloudcode-pa.googleapis.com", url_env: CODE_ASSIST_ENDPOINT}
