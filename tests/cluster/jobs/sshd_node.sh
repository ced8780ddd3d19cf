#!/bin/bash
# On each lab node: sshd, and the command in SERVICE. Node 0 then runs the arguments. The last node
# loses its cable once the file SCRATCH/cut exists.
if [ "$(id -u)" = 0 ]; then
  if [ "$RANK" = $((WORLD_SIZE - 1)) ]; then
    (until [ -e "$SCRATCH/cut" ]; do sleep 0.5; done; PATH=$PATH:/usr/sbin ip link set eth0 down) &
  fi
  exec bash "$(dirname "$0")/as_user.sh" bash "$0" "$@"
fi
/usr/sbin/sshd -D -e -f "$SCRATCH/sshd_config" 2>"$SCRATCH/sshd-$RANK.log" &
env -u RANK bash -c "$SERVICE" &
if [ "$RANK" = 0 ]; then
  for ((node = 0; node < WORLD_SIZE; node++)); do
    until (: >"/dev/tcp/node$node/2222") 2>/dev/null; do sleep 0.2; done
  done
  "$@"
  status=$?
  # The nodes share one list of processes.
  for _ in {1..100}; do pgrep -f 'm mlprobe\.agents\.remote' >"$SCRATCH/left" || break; sleep 0.2; done
  touch "$SCRATCH/done"
fi
until [ -e "$SCRATCH/done" ]; do sleep 0.5; done
exit "${status:-0}"
