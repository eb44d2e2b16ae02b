name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # Each script installs its own pinned tools. test:e2e makes a kind cluster.
  check:
    name: ${{ matrix.script }}
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        script: [lint, test, "test:registry", "chaos -- --short --seed 7", "test:e2e"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - if: matrix.script == 'test:registry'
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends docker-registry
          sudo systemctl disable --now docker-registry
      - run: npm run ${{ matrix.script }}

  # Built and not pushed. The Dockerfile runs nothing, so arm64 needs no emulator.
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: docker/setup-buildx-action@v3
      - run: npm run build
      - run: docker buildx build --platform linux/amd64,linux/arm64 .
