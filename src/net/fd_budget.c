#include "net/fd_budget.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/param.h>
#include <sys/resource.h>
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

void fd_budget_raise_limit(void)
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

void fd_budget_init(struct fd_budget *budget)
{
    long limit = current_limit();

    budget->capacity = limit - count_open() - MIN(MAX(limit / 16, RESERVE_MIN), RESERVE_MAX);
    budget->left = budget->capacity;
}

static bool take_above(struct fd_budget *budget, long count, long floor)
{
    long left = budget->left;

    while (left - count >= floor)
        if (atomic_compare_exchange_weak(&budget->left, &left, left - count))
            return true;
    return count == 0;
}

bool fd_budget_take(struct fd_budget *budget, long count)
{
    return take_above(budget, count, 0);
}

bool fd_budget_take_reserved(struct fd_budget *budget)
{
    return take_above(budget, 1, -RESERVE_MIN / 2);
}

void fd_budget_give(struct fd_budget *budget, long count)
{
    budget->left += count;
}
