#!/bin/bash
# Usage: confine.sh WORK COMMAND...
# Runs as PID 1 of new namespaces. It makes them look like a node, of which only WORK is the machine's to write.
set -euo pipefail
work=$1
shift
[ $$ = 1 ] || { echo "confine.sh runs only in namespaces of its own; use make test-node" >&2; exit 1; }

mkdir -p "$work"/{lib,log,tmp,sysctl}
mount --bind "$work" "$work"
mount --bind "$work/lib" /var/lib
mount --bind "$work/log" /var/log
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mount -o remount,bind,ro /

# Mounted again, each cgroup hierarchy has the run's own cgroup as its root. A new one would appear on the machine too.
hierarchies=$(findmnt -rn -t cgroup,cgroup2 -o TARGET,FSTYPE,FS-OPTIONS)
links=$(find /sys/fs/cgroup -maxdepth 1 -type l -printf '%p %l\n')
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
grep -q '^/sys/fs/cgroup ' <<<"$hierarchies" || mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r target type options; do
  mkdir -p "$target"
  mount -t "$type" -o "$options" "$type" "$target"
done <<<"$hierarchies"
[ -z "$links" ] || while read -r link target; do ln -s "$target" "$link"; done <<<"$links"

# Only the network's sysctls belong to a namespace. The kubelet is shown the values that it wants of the others.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$work/sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

# The addresses are those in node.py. There is no default route, so nothing here can reach anything else.
hostname node
ip link set lo up
# Left to itself, a bridge changes its MAC address as pods come and go.
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip address add 10.244.0.1/24 dev cni0
ip link set cni0 up
ip route add 10.96.0.0/24 dev cni0
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables

# No exec: PID 1 has to reap containerd's shims.
TMPDIR=$work/tmp HOME=$work "$@"
exit $?
