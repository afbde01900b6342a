/* The answer to `arknetctl sessions`. */
#pragma once

#include "admin/control.h"
#include "server/endpoint.h"

/* On lane 0. Replies with the sessions of `only`, or with all if that is NULL. */
void sessions_list(struct control_client *client, const struct endpoint *only);
