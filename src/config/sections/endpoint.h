/* Reads endpoints into the reader's drafts, and checks each on its own. */
#pragma once

#include "config/reader.h"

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

/* struct cidr_set *, owned. An empty list leaves NULL, and is wrong if key->min is 1. */
key_read_fn endpoint_read_cidrs;
