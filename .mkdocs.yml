site_name: profilecov
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - tutorial.md
  - Uses:
      - pyhf.md
      - iminuit.md
      - crosscheck.md
      - uncertainties.md
      - stability.md
      - plots.md
  - Reference:
      - method.md
      - formats.md
      - reference.md
      - validation.md
      - performance.md
      - architecture.md
      - changelog.md
