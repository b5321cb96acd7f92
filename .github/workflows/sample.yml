name: Sample

on: workflow_dispatch

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      # From another repository, name this one and a release's tag.
      - uses: ./
        with:
          config: ha.yaml
          name: sample
          registry: true
          load-balancer: true
      - run: kubectl get nodes
      - if: failure()
        run: kindrs export logs logs
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs
          path: logs
