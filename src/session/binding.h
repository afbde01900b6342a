/* Turns the `listen` addresses of a configuration into listeners, and spreads them over lanes. */
#pragma once

#include "session/shard.h"

/*
 * On lane 0, outside the `apply` tour. Binds everything or nothing: returns 0, or a negative errno
 * with a sentence in `problem`.
 */
int binding_open(struct server *server, const struct config *config, struct problem *problem);
