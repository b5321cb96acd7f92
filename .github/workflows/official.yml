name: Official images

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      pairs: ${{ steps.table.outputs.pairs }}
    steps:
      - uses: actions/checkout@v5
      - id: table
        name: Pair each image with one of the minor version before, to upgrade from
        run: |
          jq --raw-input --null-input --raw-output '
            def minor: split(".")[1] | tonumber;
            [inputs] as $all
            | [$all[] as $new | {new: $new, old: (first($all[] | select(minor == ($new | minor) - 1)) // "")}]
            | "pairs=\(tojson)"' src/config/official-images.txt >>"$GITHUB_OUTPUT"

  test:
    needs: list
    strategy:
      fail-fast: false
      matrix:
        pair: ${{ fromJSON(needs.list.outputs.pairs) }}
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
        engine: ["26", podman-rootless]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - name: Find Debian's archive
        run: |
          sudo apt-get install --yes debian-archive-keyring
          archive=$(docker run --rm debian:stable awk '$1 == "URIs:" { print $2; exit }' /etc/apt/sources.list.d/debian.sources)
          echo "DEBIAN_MIRROR=$archive" >>"$GITHUB_ENV"
      - name: Run the main job and the e2e tests
        env:
          ENGINE: ${{ matrix.engine }}
          NEW: ${{ matrix.pair.new }}
          OLD: ${{ matrix.pair.old }}
        run: |
          tests=()
          # Most tests reach nodes from the host, which a rootless engine does not allow.
          [[ $ENGINE != podman-rootless ]] || tests=(--include-ignored matrix::{portable::a_cluster,podman::} scenarios::{apply,snapshots}::)
          [[ -n $OLD ]] || tests+=(--skip scenarios::recovery::)
          sudo --preserve-env env "PATH=$PATH" hack/on-image "$NEW" "${OLD:-$NEW}" "${tests[@]}"
