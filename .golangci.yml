version: "2"

run:
  allow-parallel-runners: true
  build-tags: [redis8]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - durationcheck
    - errorlint
    - nolintlint
    - revive
    - unconvert
  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
