version: "2"

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - misspell
    - nolintlint
    - reassign
    - rowserrcheck
    - unconvert
    - wastedassign
  settings:
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    generated: disable # govet checks generated code too
    rules:
      - path: larder_gen\.go$
        linters: [staticcheck, unused, errorlint, wastedassign, unconvert] # it keeps the user's names and expressions
    presets:
      - std-error-handling # the results of Close, Flush and printing

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]
