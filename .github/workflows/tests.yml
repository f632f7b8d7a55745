# The README's `make test test-slow`, spelled out because Windows has no make.
name: Tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      OMP_NUM_THREADS: 1
    steps:
      - run: git config --global core.autocrlf false # the stored test files must stay as they are
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install torch==2.13.0
      - run: python -m pip install -e ".[dev]"
      - run: python -m pytest -n auto --maxprocesses 8 -rs

  oldest:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-oldest
