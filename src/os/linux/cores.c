// How many cores the process may use.
#define _GNU_SOURCE
#include "os/linux/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/system.h"

static int tighter(int a, int b) {
    return a == 0 || (b != 0 && b < a) ? b : a;
}

// Number `index` on the file's first line; 0 if there is none, as for "max".
static long long read_number(const char *folder, const char *name, int index) {
    char path[PATH_MAX + 32], line[64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *cursor = fgets(line, sizeof line, file);
    fclose(file);
    long long number = 0;
    for (int i = 0; cursor && i <= index; i++)
        number = strtoll(cursor, &cursor, 10);
    return number;
}

static int quota_of(const char *folder, bool unified) {
    long long quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long long period = read_number(folder, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
    if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
        return 0;
    return (int)(quota / period) + (quota % period != 0);
}

// Every ancestor's quota binds too. In a container the group's own folder is often the mount itself.
static int quota_along(const char *root, const char *group, bool unified) {
    char folder[PATH_MAX];
    size_t mount_length = strlen(root) + (unified ? 0 : strlen("/cpu"));
    if (snprintf(folder, sizeof folder, "%s%s%s", root, unified ? "" : "/cpu", group) >= (int)sizeof folder)
        return 0;
    for (int cores = 0;;) {
        cores = tighter(cores, quota_of(folder, unified));
        char *slash = strrchr(folder + mount_length, '/');
        if (!slash)
            return cores;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int ab_cgroup_cores(const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return 0;
    int cores = 0;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) { // id:controllers:group
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group)
            continue;
        bool unified = *controllers == '\0';
        if (unified || lists_cpu(controllers))
            cores = tighter(cores, quota_along(root, group, unified));
    }
    fclose(file);
    return cores;
}

int ab_usable_cores(void) {
    cpu_set_t masks[8]; // one holds 1,024 processors, and the kernel refuses a mask that is too short
    int cores = sched_getaffinity(0, sizeof masks, masks) == 0 ? CPU_COUNT_S(sizeof masks, masks)
                                                               : (int)sysconf(_SC_NPROCESSORS_ONLN);
    return tighter(cores > 0 ? cores : 1, ab_cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
}
