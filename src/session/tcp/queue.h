/* A TCP session's wait in its endpoint's queue. */
#pragma once

#include "session/tcp/internal.h"

/*
 * Gives up its upstream, and begins the branches of which the first ends the wait. Returns
 * CLOSE_FINISHED, or else why the session must end.
 */
enum close_reason queue_join(struct setup *setup);

/* After the wait: CLOSE_FINISHED if the session has an upstream, or else why it must end. */
enum close_reason queue_outcome(struct setup *setup);
