/* The commands `block`, `unblock` and `blocks`. */
#pragma once

#include "admin/control/control.h"

#include <jansson.h>

void blocks_add(struct control_client *client, const json_t *request);
void blocks_remove(struct control_client *client, const json_t *request);
void blocks_list(struct control_client *client, const json_t *request);
