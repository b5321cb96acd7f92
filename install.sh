#!/bin/sh
# Installs kindrs and its man pages from a release, into KINDRS_PREFIX or else ~/.local.
set -eu

# hack/release fills this in.
release='@RELEASE@'

fail() {
  echo "ERROR: $1" >&2
  echo "Hint: $2" >&2
  exit 1
}

# A download that was cut short defines no `main`, and so does nothing.
main() {
  prefix=${KINDRS_PREFIX:-$HOME/.local}
  compile='build it instead, with "cargo install --locked --path ." in a checkout'
  case $(uname -s)-$(uname -m) in
    Linux-x86_64) platform=linux-amd64 ;;
    Linux-aarch64 | Linux-arm64) platform=linux-arm64 ;;
    Darwin-x86_64) platform=darwin-amd64 ;;
    Darwin-arm64) platform=darwin-arm64 ;;
    *) fail "this script has no kindrs for $(uname -sm)" "$compile" ;;
  esac
  archive=kindrs-$platform.tar.gz

  { mkdir -p "$prefix/bin" "$prefix/share/man/man1" && [ -w "$prefix/bin" ]; } ||
    fail "cannot write to $prefix" "name another directory in KINDRS_PREFIX"
  # Beside the target, as /tmp may forbid running programs, and a rename replaces a running one.
  work=$(mktemp -d "$prefix/bin/.kindrs.XXXXXX")
  trap 'rm -r "$work"' EXIT
  trap 'exit 1' INT TERM

  for file in "$archive" "$archive.sha256"; do
    curl --fail --silent --show-error --location --retry 2 --output "$work/$file" "$release/$file" ||
      fail "cannot download $release/$file" "check the network, and run this again"
  done
  case $platform in
    darwin-*) found=$(shasum -a 256 <"$work/$archive") ;;
    *) found=$(sha256sum <"$work/$archive") ;;
  esac
  [ "${found%% *}" = "$(cut -d ' ' -f 1 "$work/$archive.sha256")" ] ||
    fail "$archive does not match its checksum; nothing was installed" "run this again"

  tar -xzof "$work/$archive" -C "$work"
  version=$("$work/bin/kindrs" version) || fail "this release does not run here; on Linux it needs glibc 2.36" "$compile"
  mv "$work"/share/man/man1/* "$prefix/share/man/man1/"
  mv "$work/bin/kindrs" "$prefix/bin/kindrs"
  echo "Installed $version as $prefix/bin/kindrs"
  case :$PATH: in
    *:"$prefix/bin":*) ;;
    *) echo "To use it, add that directory to your PATH: export PATH=\"$prefix/bin:\$PATH\"" ;;
  esac
}

main
