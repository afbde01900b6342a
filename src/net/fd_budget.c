#include "net/fd_budget.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    RESERVE_LEAST = 8,
    RESERVE_MOST = 128,
    TABLE_PRESIZE = 65536
};

static long current_limit(void)
{
    return MIN(sysconf(_SC_OPEN_MAX), INT_MAX);
}

void budget_raise_limit(void)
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

void budget_init(struct budget *budget)
{
    long limit = current_limit();

    budget->capacity = limit - count_open() - MIN(MAX(limit / 16, RESERVE_LEAST), RESERVE_MOST);
    budget->left = budget->capacity;
}

static bool take_above(struct budget *budget, long count, long floor)
{
    long left = budget->left;

    while (left - count >= floor)
        if (atomic_compare_exchange_weak(&budget->left, &left, left - count))
            return true;
    return count == 0;
}

bool budget_take(struct budget *budget, long count)
{
    return take_above(budget, count, 0);
}

bool budget_take_reserved(struct budget *budget)
{
    return take_above(budget, 1, -RESERVE_LEAST / 2);
}

void budget_give(struct budget *budget, long count)
{
    budget->left += count;
}
