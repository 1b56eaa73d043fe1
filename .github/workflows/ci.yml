name: CI
on: [push, pull_request]
jobs:
  check:
    runs-on: ubuntu-latest
    container: python:3.12-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run
