#!/usr/bin/env bash
# A one-node SLURM in a network namespace of its own, which nothing outside can reach. Needs root, slurm-wlm and munge.
# Usage: one_node_slurm.sh FOLDER. It prints its process id once it is ready, and ends when its input does.
# Use it through: SLURM_CONF=FOLDER/slurm.conf nsenter --net --target ID COMMAND
set -euo pipefail
[ "${2:-}" = inside ] || exec unshare --net bash "$0" "$1" inside
folder=$1 node=$(hostname --short)

ip link set lo up
ip address add 127.0.0.2/8 dev lo # glibc resolves no IPv4 address while 127.0.0.1 is the only one
mkdir -p "$folder"/{state,spool}
export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
MaxArraySize=2
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
CONF

stop() {
  set +e
  scancel --me
  for _ in $(seq 20); do [ -z "$(squeue --noheader)" ] && break || sleep 1; done # a job's end needs the daemons
  kill -KILL $(jobs -p)
}
trap stop EXIT
mungekey --create --keyfile "$folder/munge.key"
munged --foreground --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
  --pid-file "$folder/munged.pid" --seed-file "$folder/munged.seed" &> "$folder/munged.log" &
for _ in $(seq 100); do [ -S "$folder/munge.socket" ] || sleep 0.1; done
slurmctld -D &> "$folder/slurmctld.log" &
slurmd -D &> "$folder/slurmd.log" &
for _ in $(seq 60); do
  if [ "$(sinfo --noheader --format=%T)" = idle ]; then
    echo $$
    read -r || exit 0
  fi
  sleep 1
done
tail "$folder"/*.log >&2
exit 1
