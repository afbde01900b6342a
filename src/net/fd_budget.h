/* The descriptors that sessions may still open, counted before they are opened. Thread-safe. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define FD_BUDGET_REMEDY "raise the descriptor limit (LimitNOFILE, ulimit -n)"

struct fd_budget {
    long capacity;
    atomic_long left;
};

/* Raises the soft descriptor limit to the hard one. Call it before there is a second thread. */
void fd_budget_raise_limit(void);

/* The limit, less what is open now and a reserve for housekeeping. */
void fd_budget_init(struct fd_budget *budget);

bool fd_budget_take(struct fd_budget *budget, long count);

/* Takes one, from the reserve if sessions hold all the rest. */
bool fd_budget_take_reserved(struct fd_budget *budget);

/* A negative count charges for descriptors that are needed whatever is left. */
void fd_budget_give(struct fd_budget *budget, long count);
