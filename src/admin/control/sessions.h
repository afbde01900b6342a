/* The answer to `arknetctl sessions`. */
#pragma once

#include "admin/control/control.h"
#include "server/endpoint.h"

#include <jansson.h>

/* On lane 0. Replies with the sessions that match the request's filter. */
void sessions_list(struct control_client *client, const json_t *request);
