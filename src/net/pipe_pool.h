/* Large pipes for splice, lent out only while they hold bytes. One pool serves one lane. */
#pragma once

#include "net/quota.h"
#include "runtime/timer.h"

enum {
    PIPE_BYTES = 1 << 20
};

struct pipe {
    int read_fd;
    int write_fd;
    size_t size; /* bytes inside */
    struct pipe *next_spare;
};

/* The owner sets `lane` and `share`, and zeroes the rest. */
struct pipe_pool {
    struct lane *lane;
    struct share *share;
    struct pipe *spare;
    unsigned count; /* lent and spare */
    bool lent_lately;
    uint64_t retry_ms; /* after a refusal, when to ask the kernel again */
    struct timer trim;
};

/* An empty pipe, or NULL when none is to be had. */
struct pipe *pipe_pool_lend(struct pipe_pool *pool);

/* Bytes still in the pipe are dropped. */
void pipe_pool_return(struct pipe_pool *pool, struct pipe *pipe);

/* Closes the spare pipes now; they also go by themselves after a second without use. */
void pipe_pool_clear(struct pipe_pool *pool);
