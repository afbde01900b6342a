/* The commands that look for sessions. Each runs on lane 0, and replies now or later. */
#pragma once

#include "admin/control.h"

/* With a NULL name, those of every endpoint. */
void sessions_list(struct control_client *client, const char *endpoint_name);

void sessions_kill(struct control_client *client, uint64_t id);
