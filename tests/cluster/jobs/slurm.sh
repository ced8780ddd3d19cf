#!/bin/bash
# Starts a one-machine Slurm with its files in SCRATCH, and runs the arguments.
export SLURM_CONF=$SCRATCH/slurm.conf PATH=$PATH:/usr/sbin
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=trainer
SlurmdUser=trainer
AuthInfo=$SCRATCH/munge.socket
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$SCRATCH
SlurmdSpoolDir=$SCRATCH
SlurmctldPidFile=$SCRATCH/slurmctld.pid
SlurmdPidFile=$SCRATCH/slurmd.pid
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
mungekey --keyfile "$SCRATCH/munge.key"
munged --force --key-file "$SCRATCH/munge.key" --socket "$SCRATCH/munge.socket" \
  --pid-file "$SCRATCH/munge.pid" --log-file "$SCRATCH/munge.log" --seed-file "$SCRATCH/seed" \
  2>/dev/null
slurmctld -D >"$SCRATCH/slurmctld.log" 2>&1 &
slurmd -D >"$SCRATCH/slurmd.log" 2>&1 &
for _ in {1..100}; do
  if [ "$(sinfo --noheader --format %T 2>/dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 0.2
done
tail "$SCRATCH"/*.log >&2
exit 1
