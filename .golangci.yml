version: "2"
run:
  build-tags: [netgo, osusergo]
linters:
  default: standard
  enable: [errorlint, funlen, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam]
  settings:
    funlen: {lines: 90, statements: 60}
    nolintlint: {require-explanation: true, require-specific: true}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: _test\.go, linters: [funlen]}
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
