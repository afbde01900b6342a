#include "base/table.h"

#include <errno.h>

int table_init(struct table *table)
{
    table->entries = NULL;
    return hash_key_generate(&table->key);
}

struct table_entry *table_find(const struct table *table, const void *key, size_t size)
{
    unsigned hash = (unsigned)hash_bytes(&table->key, key, size);
    struct table_entry *entry;

    HASH_FIND_BYHASHVALUE(hh, table->entries, key, size, hash, entry);
    return entry;
}

int table_add(struct table *table, struct table_entry *entry, const void *key, size_t size)
{
    unsigned hash = (unsigned)hash_bytes(&table->key, key, size);

    HASH_ADD_KEYPTR_BYHASHVALUE(hh, table->entries, key, size, hash, entry);
    return entry->hh.tbl ? 0 : -ENOMEM;
}

void table_remove(struct table *table, struct table_entry *entry)
{
    HASH_DELETE(hh, table->entries, entry);
}
