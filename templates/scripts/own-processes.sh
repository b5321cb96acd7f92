# shellcheck shell=bash

# own pgrep|pkill ARGUMENTS: keeps to the control plane's own processes. A user's pod may run the same
# program, such as etcd or a scheduler, but has a network of its own.
own() { "$1" --exact --ns 1 --nslist net "${@:2}"; }
