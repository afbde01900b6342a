/* Ways to show a JSON reply. Each returns 0, or an exit status after printing why. */
#pragma once

#include <jansson.h>
#include <stdio.h>

typedef int view(FILE *out, const json_t *reply);

view view_json; /* of any reply */

view view_status;
view view_endpoint_names; /* of a status reply */

/* The endpoint of that name in a status reply, or NULL. */
const json_t *view_find_endpoint(const json_t *reply, const char *name);
view view_upstream_addresses; /* of such an endpoint, or of a whole status reply */

view view_sessions;
view view_session_ids; /* of a sessions reply */

view view_blocks;
view view_blocked_sources; /* of a blocks reply */
