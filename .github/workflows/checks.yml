name: Checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    name: ${{ matrix.session }}, ${{ matrix.os }}, Python ${{ matrix.python }}
    if: github.event_name != 'schedule'
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { session: checks, os: ubuntu-latest, python: "3.11" }
          - { session: checks, os: ubuntu-latest, python: "3.13" }
          - { session: checks, os: macos-15, python: "3.13" } # ARM
          - { session: checks, os: windows-latest, python: "3.13" }
          - { session: oldest, os: ubuntu-latest, python: "3.11" }
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the checks install from the repository
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install nox
      - run: python -m nox --session ${{ matrix.session }}

  prerelease:
    name: Numba's pre-releases
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: python -m pip install nox
      - run: python -m nox --session prerelease
