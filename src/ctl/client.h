/* One request to the daemon's control socket, and its reply. */
#pragma once

#include <jansson.h>

/*
 * `timeout_s` bounds the whole exchange. Returns 0 with the reply's text in `body`, which the
 * caller frees, or an exit status after printing the cause, be it the daemon's own refusal.
 */
int client_ask(const char *path, unsigned timeout_s, const json_t *request, char **body);
