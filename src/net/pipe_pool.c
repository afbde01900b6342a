#include "net/pipe_pool.h"

#include "base/macros.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    PIPES_PER_LANE = 16,
    TRIM_MS = 500,
    RETRY_MS = 1000
};

static void close_pipe(struct pipe_pool *pool, struct pipe *pipe)
{
    close(pipe->read_fd);
    close(pipe->write_fd);
    free(pipe);
    share_give(pool->share, RESOURCE_DESCRIPTORS, 2);
    pool->count--;
}

static struct pipe *open_pipe(struct pipe_pool *pool)
{
    int fds[2];

    if (!share_take(pool->share, RESOURCE_DESCRIPTORS, 2))
        return NULL;
    struct pipe *pipe = malloc(sizeof *pipe);
    if (!pipe || pipe2(fds, O_NONBLOCK | O_CLOEXEC) < 0) {
        free(pipe);
        share_give(pool->share, RESOURCE_DESCRIPTORS, 2);
        return NULL;
    }
    *pipe = (struct pipe){.read_fd = fds[0], .write_fd = fds[1]};
    pool->count++;
    /* Refused past fs.pipe-user-pages-soft, and a small pipe is slower than copying. */
    if (fcntl(pipe->write_fd, F_SETPIPE_SZ, PIPE_BYTES) < 0) {
        close_pipe(pool, pipe);
        return NULL;
    }
    return pipe;
}

struct pipe *pipe_pool_lend(struct pipe_pool *pool)
{
    struct pipe *pipe = pool->spare;

    pool->lent_lately = true;
    if (pipe) {
        pool->spare = pipe->next_spare;
    } else if (pool->count < PIPES_PER_LANE && lane_now_ms(pool->lane) >= pool->retry_ms) {
        pipe = open_pipe(pool);
        if (!pipe)
            pool->retry_ms = lane_now_ms(pool->lane) + RETRY_MS;
    }
    return pipe;
}

static void trim(struct timer *timer)
{
    struct pipe_pool *pool = CONTAINER_OF(timer, struct pipe_pool, trim);

    if (pool->lent_lately)
        timer_start(pool->lane, timer, TRIM_MS, trim);
    else
        pipe_pool_clear(pool);
    pool->lent_lately = false;
}

void pipe_pool_return(struct pipe_pool *pool, struct pipe *pipe)
{
    if (pipe->size > 0) {
        close_pipe(pool, pipe);
        return;
    }
    pipe->next_spare = pool->spare;
    pool->spare = pipe;
    if (!timer_is_armed(&pool->trim))
        timer_start(pool->lane, &pool->trim, TRIM_MS, trim);
}

void pipe_pool_clear(struct pipe_pool *pool)
{
    timer_cancel(pool->lane, &pool->trim);
    while (pool->spare) {
        struct pipe *pipe = pool->spare;
        pool->spare = pipe->next_spare;
        close_pipe(pool, pipe);
    }
}
