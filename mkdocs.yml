site_name: fastmlr
site_description: Fast, accurate multiple linear regression for Python
strict: true
use_directory_urls: false # so that the site also opens from a folder
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/hooks.py

nav:
  - Home: index.md
  - Worked analyses:
      - analysis.md
      - houses.md
      - experiment.md
  - Guide:
      - formulas-and-data.md
      - selection.md
      - diagnostics.md
      - answers.md
      - scaling.md
      - panels.md
      - first-run.md
      - from-r-and-statsmodels.md
  - Reference:
      - api.md
      - Every function: reference.md
      - accuracy.md
      - benchmarks.md
      - changelog.md
  - Development:
      - contributing.md
      - architecture.md
      - kernels.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: readthedocs
  highlightjs: false # Pygments colours the code, so the reader's browser fetches nothing from elsewhere
  navigation_depth: 3
extra_css:
  - site.css

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              warn_missing_types: false # one line may describe several arguments
              warn_unknown_params: false
            docstring_section_style: list
            extensions: [docs/hooks.py:FencedExamples]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
