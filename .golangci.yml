version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - gocritic
    - misspell
    - revive
    - unconvert
    - unparam
  settings:
    # The layers of docs/architecture.md. Each rule keeps one layer from all the earlier ones.
    depguard:
      rules:
        layer-2:
          list-mode: lax
          files:
            - "${base-path}/{proto,decoder/arch,decoder/table,internal/tablefile,internal/cursor,internal/buildid,internal/symbol,internal/crashtext,internal/dwarfexpr,internal/capacity,internal/diskfile,internal/procfs,internal/workers}/**"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/internal/objfile
            - pkg: github.com/unwindd/unwindd/internal/unwind
        layer-3:
          list-mode: lax
          files:
            - "${base-path}/{proto,decoder/arch,decoder/table,internal/tablefile,internal/cursor,internal/buildid,internal/symbol,internal/crashtext,internal/dwarfexpr,internal/capacity,internal/diskfile,internal/procfs,internal/workers,internal/objfile,internal/unwind}/**"
            - "!$test"
          allow:
            - github.com/unwindd/unwindd/internal/symbols/dwarf
          deny:
            - pkg: github.com/unwindd/unwindd/internal/engine
            - pkg: github.com/unwindd/unwindd/internal/format
            - pkg: github.com/unwindd/unwindd/internal/analysis
            - pkg: github.com/unwindd/unwindd/internal/symbols
            - pkg: github.com/unwindd/unwindd/internal/sources
        layer-4:
          list-mode: lax
          files:
            - "${base-path}/{proto,decoder/arch,decoder/table,internal/tablefile,internal/cursor,internal/buildid,internal/symbol,internal/crashtext,internal/dwarfexpr,internal/capacity,internal/diskfile,internal/procfs,internal/workers,internal/objfile,internal/unwind,internal/engine,internal/format,internal/analysis,internal/symbols,internal/sources}/**"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/decoder$
        layer-5:
          list-mode: lax
          files:
            - "${base-path}/{proto,decoder/arch,decoder/table,internal/tablefile,internal/cursor,internal/buildid,internal/symbol,internal/crashtext,internal/dwarfexpr,internal/capacity,internal/diskfile,internal/procfs,internal/workers,internal/objfile,internal/unwind,internal/engine,internal/format,internal/analysis,internal/symbols,internal/sources}/**"
            - "${base-path}/decoder/*.go"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/store
            - pkg: github.com/unwindd/unwindd/internal/capture
            - pkg: github.com/unwindd/unwindd/internal/resolve/local
            - pkg: github.com/unwindd/unwindd/internal/resolve/remote
            - pkg: github.com/unwindd/unwindd/internal/resolve/debuginfod
            - pkg: github.com/unwindd/unwindd/internal/resolve/symbolserver
            - pkg: github.com/unwindd/unwindd/internal/api
            - pkg: github.com/unwindd/unwindd/internal/export
        layer-6:
          list-mode: lax
          files:
            - "${base-path}/{proto,decoder/arch,decoder/table,internal/tablefile,internal/cursor,internal/buildid,internal/symbol,internal/crashtext,internal/dwarfexpr,internal/capacity,internal/diskfile,internal/procfs,internal/workers,internal/objfile,internal/unwind,internal/engine,internal/format,internal/analysis,internal/symbols,internal/sources,store,internal/capture,internal/resolve/local,internal/resolve/remote,internal/resolve/debuginfod,internal/resolve/symbolserver,internal/api,internal/export}/**"
            - "${base-path}/decoder/*.go"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/internal/profile
            - pkg: github.com/unwindd/unwindd/client
            - pkg: github.com/unwindd/unwindd/server
        layer-7:
          list-mode: lax
          files:
            - "${base-path}/{proto,decoder/arch,decoder/table,internal/tablefile,internal/cursor,internal/buildid,internal/symbol,internal/crashtext,internal/dwarfexpr,internal/capacity,internal/diskfile,internal/procfs,internal/workers,internal/objfile,internal/unwind,internal/engine,internal/format,internal/analysis,internal/symbols,internal/sources,store,internal/capture,internal/resolve/local,internal/resolve/remote,internal/resolve/debuginfod,internal/resolve/symbolserver,internal/api,internal/export,client,server}/**"
            - "${base-path}/decoder/*.go"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/internal/resolve/uploading
            - pkg: github.com/unwindd/unwindd/cmd
        test-support:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/internal/dev/**"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/internal/dev
        engine:
          list-mode: lax
          files:
            - "${base-path}/internal/engine/**"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/proto
            - pkg: google.golang.org
            - pkg: github.com/unwindd/unwindd/internal/format
            - pkg: github.com/unwindd/unwindd/internal/analysis
            - pkg: github.com/unwindd/unwindd/internal/objfile
            - pkg: github.com/unwindd/unwindd/internal/symbols
            - pkg: github.com/unwindd/unwindd/internal/sources
        # These are client and all that it imports past layer 2.
        client:
          list-mode: lax
          files:
            - "${base-path}/{client,internal/resolve/remote,internal/api/apiwire}/**"
            - "${base-path}/internal/api/*.go"
            - "!$test"
          deny:
            - pkg: github.com/unwindd/unwindd/decoder$
            - pkg: github.com/unwindd/unwindd/internal/format
            - pkg: github.com/unwindd/unwindd/internal/analysis
            - pkg: github.com/unwindd/unwindd/internal/symbols
            - pkg: github.com/unwindd/unwindd/internal/sources
            - pkg: github.com/unwindd/unwindd/internal/capture
            - pkg: github.com/unwindd/unwindd/internal/resolve/local
            - pkg: github.com/unwindd/unwindd/internal/api/backtrace
            - pkg: github.com/unwindd/unwindd/internal/api/verification
            - pkg: github.com/unwindd/unwindd/store
            - pkg: github.com/unwindd/unwindd/server
    misspell:
      ignore-rules:
        - rela # ELF relocations with addends
  exclusions:
    generated: strict
    presets:
      # Errors from Close, Flush, os.Remove and printing may go unchecked.
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
