#include "net/system_limits.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    RESERVE_MIN = 8,
    RESERVE_MAX = 128,
    TABLE_PRESIZE = 65536
};

static long current_limit(void)
{
    return MIN(sysconf(_SC_OPEN_MAX), INT_MAX);
}

void descriptors_raise_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    /* With threads, each doubling of the descriptor table stalls its caller for an RCU period. */
    int highest = fcntl(STDERR_FILENO, F_DUPFD, (int)MIN(current_limit(), TABLE_PRESIZE) - 1);
    if (highest >= 0)
        close(highest);
}

static long count_open(void)
{
    DIR *directory = opendir("/proc/self/fd");
    long count = 0;

    if (!directory)
        return 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count - 3; /* ".", ".." and the directory itself */
}

long descriptors_capacity(void)
{
    long limit = current_limit();

    return limit - count_open() - MIN(MAX(limit / 16, RESERVE_MIN), RESERVE_MAX);
}

struct port_range local_port_range(void)
{
    static atomic_uint both_ends = UINT16_MAX; /* the first in the upper half */
    static _Atomic time_t read_at;
    time_t now = time(NULL);

    if (read_at != now) {
        char text[32] = "";
        char *rest;
        int fd = open("/proc/sys/net/ipv4/ip_local_port_range", O_RDONLY | O_CLOEXEC);

        if (fd >= 0 && read(fd, text, sizeof text - 1) > 0) {
            unsigned long first = strtoul(text, &rest, 10);
            both_ends = (unsigned)(first << 16 | strtoul(rest, NULL, 10));
        }
        if (fd >= 0)
            close(fd);
        read_at = now;
    }
    unsigned ends = both_ends;
    return (struct port_range){(uint16_t)(ends >> 16), (uint16_t)ends};
}
