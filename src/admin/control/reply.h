/* For the commands that answer with a sentence, or with JSON when they are asked to. */
#pragma once

#include "admin/control/control.h"

#include <jansson.h>

static inline bool wants_json(const json_t *request)
{
    return json_is_true(json_object_get(request, "json"));
}

/* Ends the command. Takes over `reply`, where NULL stands for lack of memory. */
static inline void reply_with_json(struct control_client *client, json_t *reply)
{
    char *text = reply ? json_dumps(reply, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;

    json_decref(reply);
    control_reply(client, text, text);
}
