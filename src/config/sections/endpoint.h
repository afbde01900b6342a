/* Reads endpoints into the reader's drafts, and checks each on its own. */
#pragma once

#include "config/reader/reader.h"

key_read_fn endpoint_read_all;

key_read_fn endpoint_read_name;       /* char *, owned */
key_read_fn endpoint_read_replies;    /* struct replies_config */
key_read_fn endpoint_read_send_proxy; /* unsigned */

/* These take the whole struct endpoint_config. */
key_read_fn endpoint_read_listen;
key_read_fn endpoint_read_protocol;
key_read_fn endpoint_read_forward;
key_read_fn endpoint_read_idle;

/* Why nothing can listen on the address, or NULL. */
const char *endpoint_refuse_listener(const struct address *address);

/* One with the built-in defaults. NULL when out of memory. */
struct endpoint_config *endpoint_create_config(struct reader *reader);

/*
 * Reads and validates reader->draft, in place of what it held. Returns whether each key of the
 * group was right by itself.
 */
bool endpoint_read_draft(struct reader *reader, const config_setting_t *group);
