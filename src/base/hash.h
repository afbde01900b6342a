/* SipHash-1-3: a peer who does not know the key cannot choose inputs that collide. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct hash_key {
    uint64_t words[2];
};

/* Returns 0 or a negative errno. */
int hash_key_generate(struct hash_key *key);

/* The same on every machine for the same key and bytes. */
uint64_t hash_bytes(const struct hash_key *key, const void *data, size_t size);
