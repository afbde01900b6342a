/* A hash table that peers may fill. Entries live inside their owners. It has no lock. */
#pragma once

#include "base/hash.h"

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct table_entry {
    UT_hash_handle hh;
};

/* An empty table holds no memory. */
struct table {
    struct table_entry *entries;
    struct hash_key key;
};

/* Returns 0 or a negative errno. */
int table_init(struct table *table);

struct table_entry *table_find(const struct table *table, const void *key, size_t size);

/* `key` must stay in place until the entry is removed. Returns 0 or -ENOMEM. */
int table_add(struct table *table, struct table_entry *entry, const void *key, size_t size);

void table_remove(struct table *table, struct table_entry *entry);
