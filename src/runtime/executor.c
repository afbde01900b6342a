#include "runtime/executor.h"

#include "base/macros.h"
#include "runtime/internal.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

struct executor {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct fair_queue queue;
    struct fair_owner nobody;
    unsigned waiting;
    unsigned capacity;
    bool closing;
    unsigned idle_threads;
    unsigned started_threads;
    unsigned max_threads;
    pthread_t threads[];
};

static void deliver(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, result);

    job->lane->jobs_out--;
    job->done(job);
}

static void perform(struct job *job)
{
    struct lane *lane = job->lane;

    job->work(job);
    job->result.run = deliver;
    lane_post(lane, &job->result);
    context_add_work(lane->context, -1);
}

static void *run_thread(void *argument)
{
    struct executor *executor = argument;

    pthread_mutex_lock(&executor->lock);
    while (executor->waiting > 0 || !executor->closing) {
        if (executor->waiting == 0) {
            executor->idle_threads++;
            pthread_cond_wait(&executor->changed, &executor->lock);
            executor->idle_threads--;
            continue;
        }
        struct job *job =
            CONTAINER_OF(fair_owner_take(fair_queue_next(&executor->queue)), struct job, link);
        executor->waiting--;
        pthread_mutex_unlock(&executor->lock);
        perform(job);
        /* A lane that shares this CPU then waits for one job, not for a time slice. */
        sched_yield();
        pthread_mutex_lock(&executor->lock);
    }
    pthread_mutex_unlock(&executor->lock);
    return NULL;
}

int executor_create(unsigned threads, unsigned capacity, struct executor **executor)
{
    struct executor *created = malloc(sizeof *created + threads * sizeof(pthread_t));

    if (!created)
        return -ENOMEM;
    *created = (struct executor){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .capacity = capacity,
        .max_threads = threads,
    };
    fair_queue_init(&created->queue);
    fair_owner_init(&created->nobody);
    *executor = created;
    return 0;
}

void executor_destroy(struct executor *executor)
{
    if (!executor)
        return;
    pthread_mutex_lock(&executor->lock);
    executor->closing = true;
    pthread_cond_broadcast(&executor->changed);
    pthread_mutex_unlock(&executor->lock);
    for (unsigned i = 0; i < executor->started_threads; i++)
        pthread_join(executor->threads[i], NULL);
    pthread_cond_destroy(&executor->changed);
    pthread_mutex_destroy(&executor->lock);
    free(executor);
}

static void start_thread_if_needed(struct executor *executor)
{
    pthread_t *thread = &executor->threads[executor->started_threads];

    if (executor->waiting >= executor->idle_threads &&
        executor->started_threads < executor->max_threads &&
        pthread_create(thread, NULL, run_thread, executor) == 0) {
        pthread_setname_np(*thread, "arknetd-cpu");
        executor->started_threads++;
    }
}

int executor_submit(struct executor *executor, struct lane *lane, struct job *job)
{
    pthread_mutex_lock(&executor->lock);
    start_thread_if_needed(executor);
    bool taken = executor->started_threads > 0 && executor->waiting < executor->capacity;
    if (taken) {
        context_add_work(lane->context, 1);
        lane->jobs_out++;
        job->lane = lane;
        fair_queue_add(&executor->queue, job->owner ? job->owner : &executor->nobody, &job->link,
                       job->urgent);
        executor->waiting++;
    }
    pthread_mutex_unlock(&executor->lock);
    if (taken)
        pthread_cond_signal(&executor->changed);
    return taken ? 0 : -EAGAIN;
}
