#!/bin/bash
# Runs a study on a one-node SLURM cluster, and then stops the cluster. The runs go to /tmp/slurm/runs.
# It is for Debian 12's SLURM 22.05.8. A network namespace keeps every port on loopback. As root:
#
#   apt-get install slurmctld slurmd slurm-client munge   # stop the services, if this starts them
#   bash examples/slurm_cluster.sh study.yml

study=$(realpath -e "${1:?Name a study file.}") || exit
mkdir -p /tmp/slurm/state /tmp/slurm/spool && cd /tmp/slurm || exit
cat > slurm.conf <<END
ClusterName=one
SlurmctldHost=$(hostname -s)(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket,cred_expire=10
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=ALL Default=YES
END
echo CgroupPlugin=cgroup/v1 > cgroup.conf             # on a host with cgroup v1
export SLURM_CONF=$PWD/slurm.conf

ip netns add slurm
ip -n slurm link set lo up
ip -n slurm addr add 127.0.0.2/8 dev lo               # with 127.0.0.1 alone, SLURM resolves no address
inside="nsenter --net=/run/netns/slurm"
[ -f munge.key ] || mungekey -c -k munge.key
$inside munged --key-file=$PWD/munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munged.pid \
  --log-file=$PWD/munged.log --seed-file=$PWD/munged.seed
$inside slurmctld && $inside slurmd

$inside sb3-double study "$study" --slurm time=3   # requeues within about a minute
kill $(cat *.pid) && ip netns del slurm
