/* One picture of `arknetctl top`, in the form that --json prints. */
#pragma once

#include "ctl/options.h"

#include <jansson.h>

/*
 * Watches the daemon for a second, or for another if a new process has taken over meanwhile.
 * `latest` is a status reply to start from, or NULL, and is replaced with one for the next call.
 * Returns 0 with `picture` to release, or an exit status after printing why not.
 */
int top_measure(const struct options *options, json_t **latest, json_t **picture);
