name: Dependency bounds
on:
  schedule: [{cron: '17 4 * * 1'}]
  workflow_dispatch:
  pull_request:
    paths: [pyproject.toml]
jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.12-bookworm
    strategy:
      fail-fast: false
      matrix:
        resolution: [lowest-direct, highest]
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/bounds ${{ matrix.resolution }}
