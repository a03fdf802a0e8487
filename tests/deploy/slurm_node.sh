#!/usr/bin/env bash
# PID 1 of a one-node Slurm cluster with eight device files for GPUs, in namespaces of its own. $1 names the node.
set -euo pipefail
node=$1
umask 022

printf init >/proc/1/comm # it plays a whole host
hostname "$node"
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with only 127.0.0.1, Slurm resolves no address
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/{munge,driver,slurm/{state,spool}}
mkdir --mode 1777 /run/jobs
cd /run/slurm

{ echo "user1000:x:1000:1000::/run/jobs:/bin/bash"; cat /etc/passwd; } >passwd
echo "127.0.0.1 localhost $node" >hosts
mount --bind passwd /etc/passwd
mount --bind hosts /etc/hosts

for minor in {0..7}; do mknod "nvidia$minor" c 195 "$minor"; done
echo "Name=gpu File=$PWD/nvidia[0-7]" >gres.conf
printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainDevices=yes >cgroup.conf
cat >slurm.conf <<END
ClusterName=lab
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
MailProg=/bin/true
MpiDefault=none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:8
PartitionName=gpu Nodes=ALL Default=YES State=UP
END

mungekey --create --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --seed-file "$PWD/seed" --log-file "$PWD/munged.log"
slurmctld -D -c &
slurmd -D &
touch started
wait
