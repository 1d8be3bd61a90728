format: jb-book
root: book/index
parts:
  - caption: Groundwork
    chapters:
      - file: notebooks/data
      - file: notebooks/leakage
  - caption: The papers
    chapters:
      - file: notebooks/stacking
      - file: notebooks/bioskinnet
      - file: notebooks/aquila
      - file: notebooks/ssgan
      - file: notebooks/hybrid_gan
  - caption: Side by side
    chapters:
      - file: notebooks/beyond
      - file: notebooks/domain_shift
      - file: notebooks/scoreboard
  - caption: Your turn
    chapters:
      - file: notebooks/own_data
      - file: book/sixth_paper
      - file: notebooks/template
      - file: notebooks/template_network
      - file: book/teaching
  - caption: Reference
    chapters:
      - file: book/glossary
      - file: book/bibliography
  - caption: Manual
    chapters:
      - file: book/manual/install
      - file: book/manual/commands
      - file: book/manual/profiles
      - file: book/manual/parameters
      - file: book/manual/data
      - file: book/manual/duplicates
      - file: book/manual/preprocessing
      - file: book/manual/models
      - file: book/manual/comparing
      - file: book/manual/statistics
      - file: book/manual/recalibration
      - file: book/manual/audit
      - file: book/manual/selection
      - file: book/manual/clusters
      - file: book/manual/formats
      - file: book/manual/display
      - file: book/manual/performance
      - file: book/manual/limits
      - file: book/manual/architecture
      - file: book/manual/api
