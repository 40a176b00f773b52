name: CI
on:
  push:
    branches: [main]
  pull_request:
  # pyhf's main branch and our dependencies change while this repository does not.
  schedule:
    - cron: "17 4 * * 1"
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  upstream:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: pyhf 0.7.6
            python: "3.13"
            install: pyhf==0.7.6
          - name: pyhf main
            python: "3.13"
            # An override, since cabinetry's requirement may exclude pyhf's next version.
            override: pyhf @ git+https://github.com/scikit-hep/pyhf@main
          - name: JAX backend
            python: "3.13"
            install: jax
            backend: jax
          - name: lowest versions
            python: "3.10"
            install: --resolution=lowest-direct
    env:
      INSTALL: ${{ matrix.install }}
      OVERRIDE: ${{ matrix.override }}
      PROFILECOV_TEST_BACKEND: ${{ matrix.backend || 'numpy' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        run: |
          pip install uv
          uv venv
          echo "$OVERRIDE" > "$RUNNER_TEMP/overrides.txt"
          uv pip install -e '.[test]' --overrides "$RUNNER_TEMP/overrides.txt" ${INSTALL:+"$INSTALL"}
      - run: .venv/bin/pytest
