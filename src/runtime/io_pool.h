/* Builds the contexts of an io model, and owns their threads and work guards. */
#pragma once

#include "runtime/context.h"

enum io_model {
    IO_MODEL_SINGLE, /* one thread runs every lane */
    IO_MODEL_SHARED, /* any free thread takes any ready lane */
    IO_MODEL_POOL,   /* a thread for each lane */
};

struct io_pool;

/* `threads` counts for IO_MODEL_SHARED only. None runs yet. Returns 0 or a negative errno. */
int io_pool_create(enum io_model model, unsigned lanes, unsigned threads, struct io_pool **pool);

struct lane *io_pool_lane(const struct io_pool *pool, unsigned index);

/* Returns 0 or a negative errno. After a failure, release and join as usual. */
int io_pool_start(struct io_pool *pool);

/* From any thread or callback, any number of times: the threads end once the work is done. */
void io_pool_release(struct io_pool *pool);

/* Waits for every thread. Returns 0, or -EPERM on any thread but the one that created the pool. */
int io_pool_join(struct io_pool *pool);

/* After the join. Takes NULL. */
void io_pool_destroy(struct io_pool *pool);
