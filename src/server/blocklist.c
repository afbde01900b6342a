#include "server/blocklist.h"

#include "base/log.h"
#include "server/server.h"
#include "server/shared.h"

#include <errno.h>
#include <stdlib.h>

int blocklist_init(struct blocklist *blocklist)
{
    pthread_mutex_init(&blocklist->lock, NULL);
    list_init(&blocklist->blocks);
    return table_init(&blocklist->table);
}

struct block *blocklist_find(const struct blocklist *blocklist, const struct cidr_block *source)
{
    unsigned most = cidr_family_bits(source->family);

    for (unsigned host_bits = source->host_bits; host_bits <= most; host_bits++) {
        if (blocklist->by_size[source->family][host_bits] == 0)
            continue;
        struct cidr_block around = cidr_block_widen(*source, host_bits);
        struct table_entry *entry = table_find(&blocklist->table, &around, sizeof around);
        if (entry)
            return CONTAINER_OF(entry, struct block, entry);
    }
    return NULL;
}

bool blocklist_look_up(struct blocklist *blocklist, const union ip *client)
{
    struct cidr_block source = cidr_block_of(client);

    pthread_mutex_lock(&blocklist->lock);
    struct block *block = blocklist_find(blocklist, &source);
    if (block)
        counter_add(&block->refused, 1);
    pthread_mutex_unlock(&blocklist->lock);
    return block;
}

void block_remove(struct block *block)
{
    struct blocklist *blocklist = &server_shared(block->server)->blocklist;

    pthread_mutex_lock(&blocklist->lock);
    table_remove(&blocklist->table, &block->entry);
    blocklist->by_size[block->source.family][block->source.host_bits]--;
    blocklist->count--;
    pthread_mutex_unlock(&blocklist->lock);
    list_remove(&block->link);
    timer_cancel(server_lane(block->server), &block->expiry);
    free(block);
}

static void expire(struct timer *timer)
{
    struct block *block = CONTAINER_OF(timer, struct block, expiry);

    if (!server_shared(block->server)->is_predecessor)
        log_line(LOG_LEVEL_INFO, "the block of %s has expired",
                 cidr_block_format(&block->source).text);
    block_remove(block);
}

/* Returns NULL when out of memory. */
static struct block *create(struct server *server, const struct cidr_block *source)
{
    struct blocklist *blocklist = &server_shared(server)->blocklist;
    struct block *block = malloc(sizeof *block);

    if (!block)
        return NULL;
    *block = (struct block){
        .server = server, .source = *source, .started_ms = lane_now_ms(server_lane(server))};
    pthread_mutex_lock(&blocklist->lock);
    int error = table_add(&blocklist->table, &block->entry, &block->source, sizeof *source);
    if (!error) {
        blocklist->by_size[source->family][source->host_bits]++;
        blocklist->count++;
    }
    pthread_mutex_unlock(&blocklist->lock);
    if (error) {
        free(block);
        return NULL;
    }
    list_insert(&blocklist->blocks, &block->link);
    return block;
}

int blocklist_add(struct server *server, const struct cidr_block *source, uint64_t duration_ms)
{
    const struct blocklist *blocklist = &server_shared(server)->blocklist;
    struct block *block = blocklist_find(blocklist, source);

    if (blocklist->closed)
        return -ESHUTDOWN;
    if (!block || block->source.host_bits != source->host_bits) {
        if (blocklist->count == BLOCKS_MAX)
            return -ENOSPC;
        if (!(block = create(server, source)))
            return -ENOMEM;
    }
    timer_start(server_lane(server), &block->expiry, duration_ms, expire);
    return 0;
}

uint64_t block_left_ms(const struct block *block)
{
    uint64_t now_ms = lane_now_ms(server_lane(block->server));

    return block->expiry.due_ms > now_ms ? block->expiry.due_ms - now_ms : 0;
}

void blocklist_close(struct blocklist *blocklist)
{
    blocklist->closed = true;
    LIST_EACH (link, &blocklist->blocks)
        block_remove(CONTAINER_OF(link, struct block, link));
}
