/* Asking the daemon. Functions return 0, or an exit status after printing why not. */
#pragma once

#include "ctl/options.h"

/* For `command`, with the arguments and the filters of the command line. The caller frees `body`.
 */
int request_text(const struct options *options, const char *command, char **body);
int request_json(const struct options *options, const char *command, json_t **reply);
