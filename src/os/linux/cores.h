// The cgroup's share of the processors.
#ifndef AB_OS_LINUX_CORES_H
#define AB_OS_LINUX_CORES_H

// The quota in cores, rounded up, or 0 if there is none. `membership` and `root` stand for /proc/self/cgroup
// and /sys/fs/cgroup.
int ab_cgroup_cores(const char *membership, const char *root);

#endif
