#!/usr/bin/env bash
# Run a command against a one-node Slurm that stops when the command exits:
#
#     scripts/local_slurm.sh python train.py -m hydra/launcher=slurm hydra.launcher.gpus_per_node=null ...
#
# It needs Debian's slurmctld, slurmd, slurm-client and munge. It listens on the loopback only, and
# keeps its configuration, key and state in a temporary directory.
set -euo pipefail

dir=$(mktemp -d)
chmod 755 "$dir"
stop() {
  # In reverse order of starting: a job that is still ending hangs without the daemons, and they
  # hang without munged.
  scancel --me 2>/dev/null || true
  for _ in $(seq 200); do
    [ -n "$(squeue -h 2>/dev/null)" ] || break
    sleep 0.2
  done
  for daemon in $(jobs -p | tac); do
    kill "$daemon" && timeout 10 tail --pid "$daemon" -s 0.1 -f /dev/null || kill -9 "$daemon" || true
  done 2>/dev/null
  rm -rf "$dir"
}
trap stop EXIT

export PATH=$PATH:/usr/sbin SLURM_CONF=$dir/slurm.conf
host=$(hostname -s)
mkdir "$dir/state" "$dir/spool"
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$host(127.0.0.1)
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
SlurmctldPort=${SLURM_PORT:-16817}
SlurmdPort=$((${SLURM_PORT:-16817} + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$dir/munge.socket
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=$(getconf _NPROCESSORS_ONLN) RealMemory=$(awk '/MemTotal/ {print int($2 / 1100)}' /proc/meminfo)
PartitionName=local Nodes=ALL Default=YES State=UP
CONF

mungekey --create --keyfile "$dir/munge.key"
munged --foreground --key-file "$dir/munge.key" --socket "$dir/munge.socket" \
  --pid-file "$dir/munged.pid" --seed-file "$dir/munge.seed" >>"$dir/log" 2>&1 &
for _ in $(seq 50); do [ -S "$dir/munge.socket" ] || sleep 0.1; done
slurmctld -D >>"$dir/log" 2>&1 &
slurmd -D >>"$dir/log" 2>&1 &

for _ in $(seq 30); do
  if [ "$(sinfo -h -o %t 2>/dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 1
done
echo "Slurm did not start:" >&2
tail -n 20 "$dir/log" >&2
exit 1
