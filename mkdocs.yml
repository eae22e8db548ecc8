site_name: heldout
use_directory_urls: false
exclude_docs: doctests.py
theme:
  name: material
  font: false
  # With no column for the contents, a printed ranking fits across the page.
  features: [toc.integrate]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/doctests.py]
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options: {warn_missing_types: false}
markdown_extensions:
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
validation:
  anchors: warn
nav:
  - index.md
  - Start:
      - start/table.md
      - start/stan.md
      - start/brms.md
      - start/pymc.md
      - start/draws.md
      - start/dependent-data.md
  - Guides:
      - guides/tutorial.md
      - guides/comparisons.md
      - guides/criteria.md
      - guides/high-k.md
      - guides/predictions.md
      - guides/risks.md
      - guides/effects.md
      - guides/terms.md
      - guides/search.md
      - guides/missing.md
      - guides/surveys.md
      - guides/sensitivity.md
      - guides/bayes-factors.md
      - guides/reports.md
      - guides/migrating.md
  - Reference:
      - reference/findings.md
      - reference/command.md
      - reference/api.md
      - reference/tables.md
      - reference/formulas.md
      - reference/priors.md
      - reference/fits.md
      - reference/scores.md
      - reference/dependence.md
      - reference/predictions.md
      - reference/stan.md
      - reference/r.md
      - reference/pymc.md
      - reference/draws.md
      - reference/results.md
  - Methods:
      - methods/criteria.md
      - methods/local-effects.md
      - methods/repair.md
      - methods/samplers.md
      - methods/terms.md
      - methods/predictions.md
      - methods/search.md
      - methods/imputation.md
      - methods/marginal-likelihood.md
      - methods/references.md
  - accuracy.md
  - performance.md
  - architecture.md
