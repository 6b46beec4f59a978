# The API reference. `mkdocs build` writes it to site/, and fails on a broken docstring or name.
site_name: ccnf-torch API
docs_dir: docs/api
strict: true
use_directory_urls: false # so that the pages open without a server
theme: readthedocs

nav:
  - index.md
  - photos.md
  - tables.md
  - crf.md
  - extending.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
            docstring_options:
              warn_missing_types: false
