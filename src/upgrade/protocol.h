/* What a daemon and its successor say to one another. docs/state-format.md describes it. */
#pragma once

#define HANDOVER_VARIABLE "ARKNETD_HANDOVER"
#define HANDOVER_FD 3

enum {
    STATE_FORMAT = 1,
    VERSION_BYTES = 64,
};

/* Beside those of session/handover.h. */
enum {
    RECORD_DAEMON = 6,
    RECORD_PREDECESSOR = 7,
    RECORD_FORMAT = 8,
};

enum message {
    MESSAGE_HELLO = 1,
    MESSAGE_LISTENERS = 2,
    MESSAGE_PREPARED = 3,
    MESSAGE_STATE = 4,
    MESSAGE_COMMIT = 5,
    MESSAGE_FAILED = 6,
};
