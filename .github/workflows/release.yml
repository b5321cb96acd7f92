name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  # Nodes run Linux, so a kindrs for another system carries one for them.
  agent:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    container: rust:1-trixie
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: hack/release agent .
      - uses: actions/upload-artifact@v4
        with:
          name: agent-${{ matrix.arch }}
          path: kindrs-agent

  build:
    needs: agent
    strategy:
      matrix:
        # A Linux binary needs a C library about as new as its builder's, hence the container.
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64, container: "rust:1-bookworm"}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64, container: "rust:1-bookworm"}
          - {runner: windows-2025, platform: windows-amd64, agent: amd64}
          - {runner: macos-15-intel, platform: darwin-amd64, agent: amd64}
          - {runner: macos-15, platform: darwin-arm64, agent: arm64}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable && rustup default stable
      - if: matrix.agent
        uses: actions/download-artifact@v5
        with:
          name: agent-${{ matrix.agent }}
      - run: cargo install --locked --path . --root package
        env:
          KINDRS_BUNDLED_AGENT: ${{ matrix.agent && 'kindrs-agent' || '' }}
      - name: Check that the tag is the crate's version
        run: test "v$(package/bin/kindrs --quiet version)" = "$GITHUB_REF_NAME"
      - run: hack/release archive package/bin/kindrs ${{ matrix.platform }} .
      - if: matrix.container
        run: apt-get update && apt-get install --yes --no-install-recommends python3-pip
      - run: hack/release wheel package/bin/kindrs${{ runner.os == 'Windows' && '.exe' || '' }} .
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: |
            kindrs-*.tar.gz*
            *.whl

  publish:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - run: hack/release installer "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME" release
      - run: hack/release go release
      - uses: actions/download-artifact@v5
        with:
          pattern: "{linux,darwin,windows}-*"
          merge-multiple: true
          path: release
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes release/*
        env:
          GH_TOKEN: ${{ github.token }}
