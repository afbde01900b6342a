/* What a daemon and its successor say to one another. docs/state-format.md describes it. */
#pragma once

#define HANDOVER_VARIABLE "ARKNETD_HANDOVER"

enum {
    HANDOVER_FD = 3,
    STATE_FORMAT = 1,
};

enum message {
    MESSAGE_HELLO = 1,
    MESSAGE_LISTENERS = 2,
    MESSAGE_PREPARED = 3,
    MESSAGE_STATE = 4,
    MESSAGE_COMMIT = 5,
    MESSAGE_FAILED = 6,
};
