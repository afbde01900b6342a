/* Tells from a client's first bytes which protocol it speaks. */
#pragma once

#include <stddef.h>

enum detect {
    DETECT_TLS,
    DETECT_QUIC,
    DETECT_SSH,
    DETECT_HTTP,
    DETECT_SILENT,
    DETECT_COUNT
};

/* By enum detect. It ends with NULL. */
extern const char *const detect_names[];

enum match {
    MATCH_NO,
    MATCH_MAYBE, /* more bytes will tell */
    MATCH_YES,
};

/* For the start of a stream. More bytes change only a MATCH_MAYBE. */
enum match detect_in_stream(enum detect protocol, const void *bytes, size_t size);
