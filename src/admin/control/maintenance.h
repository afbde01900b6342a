/* The commands that take upstreams out of use and end sessions. On lane 0; each replies. */
#pragma once

#include "admin/control/control.h"

#include <jansson.h>

void maintenance_disable(struct control_client *client, const json_t *request);
void maintenance_enable(struct control_client *client, const json_t *request);
void maintenance_kill(struct control_client *client, const json_t *request);

/* One step of `arknetctl drain`: moves the UDP flows that match, and counts the sessions left. */
void maintenance_drain(struct control_client *client, const json_t *request);
