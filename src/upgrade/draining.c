#include "upgrade/draining.h"

#include "base/macros.h"
#include "base/text.h"

#include <errno.h>
#include <stdlib.h>

enum {
    RETRY_MS = 100
};

void predecessors_init(struct predecessors *predecessors, struct lane *lane, struct quotas *quotas)
{
    *predecessors =
        (struct predecessors){.lane = lane, .quotas = quotas, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&predecessors->all);
}

struct predecessor *predecessors_add(struct predecessors *predecessors, int channel, pid_t pid,
                                     const char *version, unsigned sessions)
{
    struct predecessor *predecessor = malloc(sizeof *predecessor);
    if (!predecessor)
        return NULL;

    *predecessor = (struct predecessor){
        .owner = predecessors, .channel.fd = channel, .pid = pid, .sessions = sessions};
    text_escape(predecessor->version, sizeof predecessor->version, version);
    pthread_mutex_lock(&predecessors->lock);
    list_insert(&predecessors->all, &predecessor->link);
    pthread_mutex_unlock(&predecessors->lock);
    quota_charge(predecessors->quotas, RESOURCE_DESCRIPTORS, 1);
    return predecessor;
}

static void note_report(struct predecessor *predecessor)
{
    if (predecessor->first_report)
        lane_post(predecessor->owner->lane, predecessor->first_report);
    predecessor->first_report = NULL;
}

void predecessors_await(struct predecessors *predecessors, struct task *gone)
{
    bool empty = list_is_empty(&predecessors->all);

    predecessors->gone = empty ? NULL : gone;
    if (empty)
        lane_post(predecessors->lane, gone);
}

static void forget(struct predecessor *predecessor)
{
    struct predecessors *owner = predecessor->owner;

    note_report(predecessor);
    watch_stop(owner->lane, &predecessor->channel);
    watch_close(owner->lane, &predecessor->channel);
    quota_charge(owner->quotas, RESOURCE_DESCRIPTORS, -1);
    pthread_mutex_lock(&owner->lock);
    list_remove(&predecessor->link);
    pthread_mutex_unlock(&owner->lock);
    free(predecessor);
    if (owner->gone)
        predecessors_await(owner, owner->gone);
}

static void on_report(struct watch *watch, uint32_t events)
{
    struct predecessor *predecessor = CONTAINER_OF(watch, struct predecessor, channel);
    uint32_t word;
    ssize_t size = recv(watch->fd, &word, sizeof word, MSG_DONTWAIT);

    (void)events;
    if (size == sizeof word) {
        pthread_mutex_lock(&predecessor->owner->lock);
        predecessor->sessions = ntohl(word);
        pthread_mutex_unlock(&predecessor->owner->lock);
        note_report(predecessor);
    } else if (size >= 0 || (errno != EAGAIN && errno != EINTR)) {
        forget(predecessor);
    }
}

static void listen_again(struct timer *timer)
{
    predecessors_listen(CONTAINER_OF(timer, struct predecessors, retry));
}

void predecessors_listen(struct predecessors *predecessors)
{
    LIST_EACH (link, &predecessors->all) {
        struct predecessor *predecessor = CONTAINER_OF(link, struct predecessor, link);
        if (!watch_is_active(&predecessor->channel) &&
            watch_start(predecessors->lane, &predecessor->channel, EPOLLIN, on_report) < 0)
            timer_start(predecessors->lane, &predecessors->retry, RETRY_MS, listen_again);
    }
}

void predecessors_pause(struct predecessors *predecessors)
{
    timer_cancel(predecessors->lane, &predecessors->retry);
    LIST_EACH (link, &predecessors->all)
        watch_stop(predecessors->lane, &CONTAINER_OF(link, struct predecessor, link)->channel);
}

void predecessors_block(struct predecessors *predecessors, const struct cidr_block *source)
{
    LIST_EACH (link, &predecessors->all)
        send(CONTAINER_OF(link, struct predecessor, link)->channel.fd, source, sizeof *source,
             MSG_DONTWAIT | MSG_NOSIGNAL);
}

void predecessors_stop(struct predecessors *predecessors)
{
    LIST_EACH (link, &predecessors->all)
        shutdown(CONTAINER_OF(link, struct predecessor, link)->channel.fd, SHUT_WR);
}

void predecessors_disconnect(struct predecessors *predecessors)
{
    LIST_EACH (link, &predecessors->all)
        forget(CONTAINER_OF(link, struct predecessor, link));
}

void predecessors_each(struct predecessors *predecessors,
                       void (*visit)(const struct predecessor *predecessor, void *context),
                       void *context)
{
    pthread_mutex_lock(&predecessors->lock);
    LIST_EACH (link, &predecessors->all) {
        const struct predecessor *predecessor = CONTAINER_OF(link, struct predecessor, link);
        if (predecessor->sessions > 0)
            visit(predecessor, context);
    }
    pthread_mutex_unlock(&predecessors->lock);
}

static void add_sessions(const struct predecessor *predecessor, void *sum)
{
    *(long *)sum += (long)predecessor->sessions;
}

long predecessors_count_sessions(struct predecessors *predecessors)
{
    long sum = 0;

    predecessors_each(predecessors, add_sessions, &sum);
    return sum;
}
