# Two groups of two hosts on two rails, with storage. Every release must read this file.
schema: 1
switches:
  - name: leaf-a[0-1]
    hosts: gpu[000-001]
    adapters: [mlx5_0, mlx5_1]
    rate: 400Gb/s
    uplinks: &uplinks
      - to: spine[0-1]
        cables: 2
        rate: 200Gb/s
  - name: leaf-b[0-1]
    hosts: gpu[002-003]
    adapters: [mlx5_0, mlx5_1]
    rate: 400Gb/s
    uplinks: *uplinks
  - name: spine[0-1]
    id: [0x2c90500000000, 0002:c905:0000:0001]
  - name: store
    link_layer: Ethernet
    role: storage
    hosts: gpu[000-003],nas
nvlink_domains:
  rack1: gpu[000-001]
