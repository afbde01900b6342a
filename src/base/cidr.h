/* A set of address blocks, whose size hardly matters to a look-up. Immutable once it is sealed. */
#pragma once

#include "base/cidr_block.h"

struct cidr_set;

/* Returns NULL when out of memory. */
struct cidr_set *cidr_set_create(void);

/* A set is freed when it has been destroyed once more than held. Any thread may do either. */
struct cidr_set *cidr_set_hold(struct cidr_set *set);

/* Takes NULL. */
void cidr_set_destroy(struct cidr_set *set);

/*
 * Adds an address, a block such as 10.0.0.0/8, or "unix" for the clients of unix sockets. Returns
 * 0, -ENOMEM, or -EINVAL with a static "what is wrong; what would be right" in `why`.
 */
int cidr_set_add(struct cidr_set *set, const char *text, const char **why);

/* Adds all of a sealed set that has no parts itself, by holding it. Returns 0 or -ENOMEM. */
int cidr_set_add_part(struct cidr_set *set, struct cidr_set *part);

/* Once, after the last addition. Returns 0 or -ENOMEM. */
int cidr_set_seal(struct cidr_set *set);

/* `ip` is unmapped already. */
bool cidr_set_contains(const struct cidr_set *set, const union ip *ip);

/* The blocks of a sealed set. One lies within another only if they come from different parts. */
size_t cidr_set_count(const struct cidr_set *set);
struct cidr_block cidr_set_block(const struct cidr_set *set, size_t index);

/* Whether one of them holds all of `block`. */
bool cidr_set_covers(const struct cidr_set *set, const struct cidr_block *block);
