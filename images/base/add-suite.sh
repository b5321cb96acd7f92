#!/bin/sh
# An mmdebstrap hook that offers the packages of $EXTRA_SUITE, for those that are asked for by suite.
set -eu
cd "$1/etc/apt"

line=$(sed -n "s/ $BASE_SUITE main\$/ $EXTRA_SUITE main/p" sources.list)
echo "$line" >>sources.list
printf 'Package: *\nPin: release n=%s\nPin-Priority: 100\n' "$EXTRA_SUITE" >preferences.d/extra-suite
