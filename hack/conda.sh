# shellcheck shell=bash
# Programs that Debian does not package.

# conda_create PREFIX PACKAGE...
conda_create() {
  local prefix=$1 client
  shift
  for client in micromamba mamba conda; do
    command -v $client >/dev/null || continue
    $client create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@"
    return
  done
  die "$* must come from conda-forge: install micromamba first"
}
