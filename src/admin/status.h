/* The answer to `arknetctl status`. */
#pragma once

#include "admin/daemon_info.h"

/* From any thread. Returns JSON for the caller to free, or NULL when out of memory. */
char *status_render(const struct daemon_info *info);
