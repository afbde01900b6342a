/* Ways to show a JSON reply. Each returns 0, or an exit status after printing why. */
#pragma once

#include <jansson.h>
#include <stdio.h>

typedef int view(FILE *out, const json_t *reply);

view view_json; /* of any reply */

view view_status;
view view_endpoint_names; /* of a status reply */

view view_sessions;
view view_session_ids; /* of a sessions reply */
