/* The top-level keys that describe the daemon itself: io, control, metrics and nameservers. */
#pragma once

#include "config/reader/reader.h"

key_read_fn io_read; /* struct io_config */

/* Fills in the counts that are still 0. */
void io_fill_defaults(struct io_config *io);

key_read_fn service_read_control; /* struct endpoint_config * */
key_read_fn service_read_metrics; /* struct endpoint_config * */

/* Without the key, the control socket goes in the directory that the service manager provides. */
void service_default_control(struct reader *reader);

key_read_fn nameservers_read; /* takes the whole struct config */
