#include "config/sections/cpus.h"

#include "config/syntax/file.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    FILE_BYTES_MAX = 64 << 10
};

/* Where a version of cgroups keeps the quota and its period. */
struct hierarchy {
    const char *mount;
    const char *quota_file;
    const char *period_file;
};

static const struct hierarchy v1 = {"/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"};
static const struct hierarchy v2 = {"/sys/fs/cgroup", "cpu.max", "cpu.max"};

/* Asks about the main thread, so that every thread that loads gets the same answer. */
static unsigned count_in_mask(void)
{
    cpu_set_t sets[8]; /* the 8192 CPUs that Linux can have */

    if (sched_getaffinity(getpid(), sizeof sets, sets) < 0)
        return 1;
    return (unsigned)CPU_COUNT_S(sizeof sets, sets);
}

/* The first or the last word of a cgroup's file. 0 if it is missing, or is "max". */
static long long read_number(const char *mount, const char *cgroup, const char *file, bool last)
{
    char path[PATH_MAX];
    char *text = NULL;
    long long number = 0;

    if (snprintf(path, sizeof path, "%s%s/%s", mount, cgroup, file) < (int)sizeof path &&
        file_read_regular(path, FILE_BYTES_MAX, &text) > 0) {
        const char *space = strrchr(text, ' ');

        number = strtoll(last && space ? space : text, NULL, 10);
    }
    free(text);
    return number;
}

/*
 * Lowers `cpus` to the quota of the cgroup and of each ancestor, consuming `cgroup`. A container
 * has its own cgroup at the top of the mount, so the search goes on past missing directories.
 */
static unsigned apply_quotas(unsigned cpus, const struct hierarchy *hierarchy, char *cgroup)
{
    for (;;) {
        long long quota = read_number(hierarchy->mount, cgroup, hierarchy->quota_file, false);
        long long period = read_number(hierarchy->mount, cgroup, hierarchy->period_file, true);
        char *slash = strrchr(cgroup, '/');

        if (quota > 0 && period > 0)
            cpus = (unsigned)MIN(cpus, (quota - 1) / period + 1);
        if (!slash)
            return cpus;
        *slash = '\0';
    }
}

/* `line` is "NUMBER:CONTROLLER,...:CGROUP", with no controllers in version 2. */
static unsigned apply_line(unsigned cpus, char *line)
{
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");

    /* The quotas that can be seen do not bind a process that is outside its cgroup namespace. */
    if (!line || strcmp(line, "/..") == 0 || strncmp(line, "/../", strlen("/../")) == 0)
        return cpus;
    if (!*controllers)
        return apply_quotas(cpus, &v2, line);
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return apply_quotas(cpus, &v1, line);
    }
    return cpus;
}

unsigned cpus_count(void)
{
    unsigned cpus = count_in_mask();
    char *text = NULL;

    if (file_read_regular("/proc/self/cgroup", FILE_BYTES_MAX, &text) > 0) {
        for (char *rest = text; rest;)
            cpus = apply_line(cpus, strsep(&rest, "\n"));
    }
    free(text);
    return cpus;
}
