/* What can be asked over the control socket. */
#pragma once

#include "admin/control/control.h"

/* On lane 0. The caller gets its reply now or later. */
void command_run(struct control_client *client, const char *request, size_t size);
