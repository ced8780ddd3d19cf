#!/bin/bash
# Inside a user namespace, runs the arguments as the ordinary user `trainer`, whose home is SCRATCH.
# sshd and slurmd need no other user ids when they are not root.
set -e
users=$(mktemp -p "$SCRATCH")
printf 'root:x:0:0::/:/bin/sh\ntrainer:x:1000:1000::%s:/bin/sh\n' "$SCRATCH" >"$users"
export HOME=$SCRATCH USER=trainer LOGNAME=trainer
exec unshare --mount sh -c 'mount --bind "$0" /etc/passwd &&
  exec unshare --user --map-user=1000 --map-group=1000 "$@"' "$users" "$@"
