#include "runtime/io_pool.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct io_pool {
    pthread_t owner;
    struct context **contexts; /* partners: one for each lane, or one for all */
    unsigned context_count;
    struct work_guard guard;
    atomic_bool released;
    pthread_t *threads;
    unsigned thread_count;
    unsigned threads_started;
};

static int create_contexts(struct io_pool *pool, unsigned count, unsigned lanes_each)
{
    /* Where nothing is shared, the thread can wait on its lane and save two calls a turn. */
    bool dedicated = lanes_each == 1 && pool->thread_count == count;

    for (; pool->context_count < count; pool->context_count++) {
        int error = context_create(dedicated ? CONTEXT_DEDICATED : CONTEXT_SHARED, lanes_each,
                                   pool->contexts[0], &pool->contexts[pool->context_count]);
        if (error)
            return error;
    }
    return 0;
}

int io_pool_create(enum io_model model, unsigned lanes, unsigned threads, struct io_pool **pool)
{
    unsigned context_count = model == IO_MODEL_POOL ? lanes : 1;
    unsigned thread_count = model == IO_MODEL_SHARED ? threads : context_count;
    if (lanes == 0 || thread_count == 0)
        return -EINVAL;

    struct io_pool *created = calloc(1, sizeof *created);
    if (!created)
        return -ENOMEM;
    created->owner = pthread_self();
    created->thread_count = thread_count;
    created->threads = calloc(thread_count, sizeof(pthread_t));
    created->contexts = calloc(context_count, sizeof(struct context *));

    int error = created->threads && created->contexts
                    ? create_contexts(created, context_count, lanes / context_count)
                    : -ENOMEM;
    if (error) {
        io_pool_destroy(created);
        return error;
    }
    work_guard_acquire(&created->guard, created->contexts[0]);
    *pool = created;
    return 0;
}

struct lane *io_pool_lane(const struct io_pool *pool, unsigned index)
{
    assert(pool->context_count == 1 || index < pool->context_count);
    return pool->context_count == 1 ? context_lane(pool->contexts[0], index)
                                    : context_lane(pool->contexts[index], 0);
}

static void *run_thread(void *context)
{
    context_run(context);
    return NULL;
}

int io_pool_start(struct io_pool *pool)
{
    for (unsigned i = 0; i < pool->thread_count; i++) {
        int error = pthread_create(&pool->threads[i], NULL, run_thread,
                                   pool->contexts[i % pool->context_count]);
        if (error)
            return -error;
        pthread_setname_np(pool->threads[i], "arknetd-io");
        pool->threads_started++;
    }
    return 0;
}

void io_pool_release(struct io_pool *pool)
{
    if (!atomic_exchange(&pool->released, true))
        work_guard_release(&pool->guard);
}

int io_pool_join(struct io_pool *pool)
{
    if (!pthread_equal(pool->owner, pthread_self()))
        return -EPERM;
    while (pool->threads_started > 0)
        pthread_join(pool->threads[--pool->threads_started], NULL);
    return 0;
}

void io_pool_destroy(struct io_pool *pool)
{
    if (!pool)
        return;
    assert(pool->threads_started == 0);
    for (unsigned i = 0; i < pool->context_count; i++)
        context_destroy(pool->contexts[i]);
    free(pool->contexts);
    free(pool->threads);
    free(pool);
}
