version: 1
permit:
  network:
    mode: [proxy]
    allow: ["@npm", "@pypi", "*.corp.example"]
