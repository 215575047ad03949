name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    # Debian 12 has the oldest supported PostgreSQL and librdkafka, and the clang-format that the sources follow.
    container:
      image: debian:12
      options: --init --shm-size=1g
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command: >-
          ${{ fromJSON((github.event_name == 'push' || github.event_name == 'pull_request')
          && '[".ci/run", "make deb dist"]'
          || '["make test-versions", "make test-debug", "make coverage", "make soak"]') }}
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates git make
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$PWD"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ${{ matrix.command }}
