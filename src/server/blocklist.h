/* The sources that an operator has blocked for a while. Lane 0 changes it, and any lane asks it. */
#pragma once

#include "base/cidr_block.h"
#include "base/counter.h"
#include "base/list.h"
#include "base/table.h"
#include "runtime/timer.h"

#include <pthread.h>

enum {
    BLOCKS_MAX = 10000,
    BLOCK_DAYS_MAX = 365,
};

struct server;

struct block {
    struct table_entry entry;
    struct list link;
    struct server *server;
    struct cidr_block source;
    struct timer expiry;
    uint64_t started_ms;
    counter refused;
};

/* A look-up tries the table once for each size of block that is in use. */
struct blocklist {
    atomic_uint count;
    pthread_mutex_t lock; /* for changes, and for look-ups on other lanes */
    struct table table;
    uint16_t by_size[CIDR_FAMILY_COUNT][CIDR_HOST_BITS_MAX + 1];
    struct list blocks; /* oldest first; for lane 0 */
    bool closed;
};

/* On zeroed memory. Returns 0 or a negative errno. */
int blocklist_init(struct blocklist *blocklist);

/* From any lane. The smallest block that holds the client counts the refusal. */
bool blocklist_look_up(struct blocklist *blocklist, const union ip *client);

static inline bool blocklist_refuses(struct blocklist *blocklist, const union ip *client)
{
    return blocklist->count > 0 && blocklist_look_up(blocklist, client);
}

/* The rest is for lane 0. */

/* The smallest block that holds all of `source`, or NULL. */
struct block *blocklist_find(const struct blocklist *blocklist, const struct cidr_block *source);

/*
 * Blocks the source for so long from now, whether or not it was blocked before. Returns 0, -ENOMEM,
 * -ENOSPC at BLOCKS_MAX, or -ESHUTDOWN.
 */
int blocklist_add(struct server *server, const struct cidr_block *source, uint64_t duration_ms);

void block_remove(struct block *block);

uint64_t block_left_ms(const struct block *block);

/* At the end of a stop: removes every block, and takes no more. */
void blocklist_close(struct blocklist *blocklist);
