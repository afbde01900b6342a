/* The descriptors that sessions may still open, counted before they are opened. Thread-safe. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#define BUDGET_REMEDY "raise the descriptor limit (LimitNOFILE, ulimit -n)"

struct budget {
    long capacity;
    atomic_long left;
};

/* Raises the soft descriptor limit to the hard one. Call it before there is a second thread. */
void budget_raise_limit(void);

/* The limit, less what is open now and a reserve for housekeeping. */
void budget_init(struct budget *budget);

bool budget_take(struct budget *budget, long count);

/* Takes one, from the reserve if sessions hold all the rest. */
bool budget_take_reserved(struct budget *budget);

/* A negative count charges for descriptors that are needed whatever is left. */
void budget_give(struct budget *budget, long count);
