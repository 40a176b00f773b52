site_name: profilecov
theme:
  name: readthedocs
  navigation_depth: 3
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions:
  - attr_list
  - mkdocs-click
plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/.templates
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            inherited_members: true
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Worked examples:
      - tutorial.md
      - search.md
      - record.md
  - Models:
      - models.md
      - formulas.md
      - hs3.md
  - Measuring:
      - uncertainties.md
      - crosscheck.md
      - profile.md
      - surrogate.md
      - stability.md
      - impacts.md
      - limits.md
      - many.md
  - With other tools:
      - pyhf.md
      - constraints.md
      - iminuit.md
      - cabinetry.md
  - Files and plots:
      - formats.md
      - saving.md
      - publishing.md
      - plots.md
  - Reference:
      - reference.md
      - commands.md
      - method.md
      - validation.md
      - performance.md
  - Maintaining:
      - architecture.md
      - changelog.md
