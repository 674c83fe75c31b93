# Runs inside the QEMU guest of test_verify_soft_roce.py, and nowhere else. $1 is Python.
set -eu
ip link set lo up
ip link add v0 mtu 4200 type veth peer name v1 mtu 4200
# Both addresses are local, so traffic has to be forced onto the wire.
ip rule add preference 100 lookup local
ip rule delete preference 0
for n in 0 1; do
  echo 1 > /proc/sys/net/ipv6/conf/v$n/disable_ipv6
  echo 1 > /proc/sys/net/ipv4/conf/v$n/accept_local
  ip address add 192.0.2.$((n + 1))/24 dev v$n
  ip link set v$n up
  ip rule add preference 10 iif v$n lookup local
done
ip rule add preference 20 lookup 7
ip route add 192.0.2.2/32 dev v0 table 7
ip route add 192.0.2.1/32 dev v1 table 7
rdma link add rxe0 type rxe netdev v0
rdma link add rxe1 type rxe netdev v1

# An emulator is slow: a GPU worker would take most of its time, and netlink's answers would be late.
"$1" -m railwatch.agent.cli verify --test perftest --disable-collector nvml --disable-collector netlink \
  --collector-timeout 2m --state-dir /run/state --format json > /mnt/result.json || test -s /mnt/result.json
ip -json -statistics link show > /mnt/links.json
