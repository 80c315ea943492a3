version: 1
require:
  limits.timeout: 8h
  env: {CORP_SANDBOX: "1"}
