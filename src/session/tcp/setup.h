/* Takes an accepted connection to the point where relaying starts. */
#pragma once

#include "server/admission.h"

/* On its lane. Takes over the descriptor, the admission and the reference to the endpoint. */
void setup_start(struct lane_state *lane_state, const struct connection *connection);
