/* The addresses on which the daemon answers for itself: `control` and `metrics`. */
#pragma once

#include "config/sections/keys.h"

key_read_fn service_read_control; /* struct endpoint_config * */
key_read_fn service_read_metrics; /* struct endpoint_config * */

/* Without the key, the control socket goes in the directory that the service manager provides. */
void service_default_control(struct reader *reader);
