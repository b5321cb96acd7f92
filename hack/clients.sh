# shellcheck shell=bash
# What the libraries in clients/ are built, checked and tested with.

# use_client_tools: puts Go and Python's tools in PATH, and names what the examples import.
use_client_tools() {
  local home=${state:?}/libraries
  [[ -x $home/go/bin/go ]] || conda_create "$home/go" go-nocgo=1.26
  if [[ ! -e $home/python/complete ]]; then
    [[ -x $home/python/bin/pip ]] || conda_create "$home/python" python=3.12 pip
    "$home/python/bin/pip" --quiet --disable-pip-version-check install --root-user-action ignore ruff mypy hatchling pytest
    # The tests have no network, and install from here.
    "$home/python/bin/pip" --quiet --disable-pip-version-check download --dest "$home/wheels" hatchling pytest-xdist kubernetes
    touch "$home/python/complete"
  fi
  unpack_with_dependencies trixie golang-k8s-client-go-dev '^golang-.*-dev$'
  E2E_GOPATH=$(suite_root trixie)/usr/share/gocode
  export E2E_GOPATH E2E_WHEELS=$home/wheels E2E_GOCACHE=$home/go-cache PATH=$home/go/bin:$home/python/bin:$PATH
}
