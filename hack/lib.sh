# shellcheck shell=bash
# Shared by the scripts in this directory. They need root on a Debian host.

state=/var/tmp/kindrs-test

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# need COMMAND[:PACKAGE]...: installs the packages of the commands that are missing.
need() {
  local wanted missing=()
  for wanted; do
    command -v "${wanted%:*}" >/dev/null || missing+=("${wanted#*:}")
  done
  ((${#missing[@]})) || return 0
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >/dev/null
}

# retry SECONDS COMMAND...: fails unless COMMAND succeeds within about that time.
retry() {
  local end=$((SECONDS + $1))
  shift
  until "$@" &>/dev/null; do
    ((SECONDS < end)) || return 1
    sleep 0.1
  done
}

# The Debian archive that this host's apt uses. On Ubuntu, DEBIAN_MIRROR has to name one.
debian_mirror() {
  [[ -z ${DEBIAN_MIRROR:-} ]] || { echo "$DEBIAN_MIRROR" && return; }
  # shellcheck disable=SC2016 # The field name is for apt to expand.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/\/debian\/$/ && !found++' | grep . ||
    die "apt has no Debian archive among its sources; name one in DEBIAN_MIRROR"
}

# suite_root SUITE: where unpack puts that suite's files.
suite_root() { echo "$state/suites/$1/root"; }

# unpack SUITE PACKAGE...: puts the files of another Debian suite's packages under suite_root.
# Nothing is installed, and dependencies are not followed.
unpack() (
  local suite=$1 dir=$state/suites/$1 package mirror wanted=()
  shift
  mkdir -p "$dir"/{root,unpacked,lists/partial,debs}
  exec 8>"$dir/lock"
  flock 8
  for package; do
    [[ -e $dir/unpacked/$package ]] || wanted+=("$package")
  done
  ((${#wanted[@]})) || return 0

  mirror=$(debian_mirror)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$dir/sources.list"
  cat >"$dir/apt.conf" <<CONF
Dir::Etc { SourceList "$dir/sources.list"; SourceParts "-"; };
Dir::State { Lists "$dir/lists"; status "/dev/null"; };
Dir::Cache "$dir";
APT::Sandbox::User "root";
CONF
  cd "$dir/debs" || exit
  apt-get -qq -c ../apt.conf update
  apt-get -qq -c ../apt.conf download "${wanted[@]}"
  for package in "${wanted[@]}"; do
    dpkg-deb --extract "$package"_*.deb ../root
    rm "$package"_*.deb
    touch "../unpacked/$package"
  done
)

# unpack_with_dependencies SUITE PACKAGE PATTERN: follows the dependencies whose names match.
unpack_with_dependencies() {
  local dir=$state/suites/$1 packages
  [[ ! -e $dir/unpacked/$2.all ]] || return 0
  unpack "$1" "$2"
  mapfile -t packages < <(apt-get -qq -c "$dir/apt.conf" install --print-uris --no-install-recommends "$2" |
    awk '{ sub(/_.*/, "", $2); print $2 }' | grep -E "$3")
  unpack "$1" "${packages[@]}"
  touch "$dir/unpacked/$2.all"
}

# The name under which kindrs looks for Traefik's own image.
official_traefik() { echo "docker.io/library/traefik:v$(grep -oP '"traefik", version: "\K[^"]+' src/image/build/names.rs)"; }

# The name under which kindrs looks for kind's HAProxy.
official_haproxy() { grep -o 'docker.io/kindest/haproxy:[^"]*' src/image/find.rs; }
