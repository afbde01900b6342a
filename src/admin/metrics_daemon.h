/* The metrics that belong to no endpoint: those of the process and of its lanes. */
#pragma once

#include "admin/daemon_info.h"

#include <stdio.h>

/* The HELP and TYPE lines of any metric. `name` lacks the prefix "arknetd_". */
void metrics_declare(FILE *out, const char *name, const char *type, const char *help);

void metrics_write_daemon(FILE *out, const struct daemon_info *info);
