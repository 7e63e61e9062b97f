version: "2"
run:
  build-tags: [e2e]
linters:
  default: none
  enable: [errcheck, gocritic, govet, ineffassign, misspell, revive, staticcheck, unused]
  exclusions:
    rules:
      # Gomega's matchers are made to be dot-imported.
      - linters: [revive, staticcheck]
        path: _test\.go|e2e/(fixture|crash)/
        text: dot.imports
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
