"""Which pod, job or user holds each GPU, from the kubelet, procfs, a job-mapping folder and RDMA netlink."""
