# shellcheck shell=bash
# Sets up a node's `/var`, its trusted CAs and its journal.

state=/kind/kindrs

# Podman mounts volumes without setuid programs and devices, and pods' volumes would inherit that.
open_var() {
  local target options
  while read -r _ target _ options _; do
    [[ $target == /var && $options =~ no(suid|dev|exec) ]] || continue
    mount -o remount,bind,suid,dev,exec /var || echo "/var stays mounted with $options"
  done <<<"$(</proc/self/mounts)"
}

# Adds the config's trustedCAs to the system's bundle, in place of those that it had before.
trust() {
  local own=/usr/local/share/ca-certificates/kindrs.crt bundle=/etc/ssl/certs/ca-certificates.crt
  [[ -e $own || -e $state/trusted ]] || return 0
  {
    sed '/^# kindrs: begin$/,/^# kindrs: end$/d' $bundle
    [[ ! -e $own ]] || printf '# kindrs: begin\n%s\n# kindrs: end\n' "$(<$own)"
  } >$bundle.new
  mv $bundle.new $bundle
  if [[ -e $own ]]; then : >"$state/trusted"; else rm "$state/trusted"; fi
}

# Moves the journal to disk, for which not every image has a unit, and keeps those of four boots. The
# entrypoint makes a new machine ID at each, and journald limits only the present one's files.
keep_journal() {
  journalctl --flush
  local journals=(/var/log/journal/*/)
  ((${#journals[@]} > 4)) || return 0
  stat --format '%Y %n' "${journals[@]}" | sort --numeric-sort --reverse | tail --lines +5 |
    cut --delimiter ' ' --fields 2- | xargs --delimiter '\n' rm -r
}
