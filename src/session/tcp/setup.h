/* Takes an accepted connection to the point where relaying starts. */
#pragma once

#include "server/admission.h"

/* On its lane. Takes over the descriptor and the admission. */
void setup_start(struct lane_state *lane_state, const struct connection *connection);
