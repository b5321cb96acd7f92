#!/bin/sh
# An mmdebstrap hook that offers the packages of $EXTRA_SUITES, for those that are asked for by suite.
set -eu
cd "$1/etc/apt"

for suite in $EXTRA_SUITES; do
  line=$(sed -n "s/ $BASE_SUITE main\$/ $suite main/p" sources.list)
  echo "$line" >>sources.list
  printf 'Package: *\nPin: release n=%s\nPin-Priority: 100\n\n' "$suite" >>preferences.d/extra-suites
done
