#include "config/routing/detect.h"

#include "base/macros.h"

#include <string.h>
#include <sys/param.h>

enum {
    /* A request line that has been well-formed for so long needs no version to prove it. */
    HTTP_LINE_BYTES = 8192
};

const char *const detect_names[] = {"tls", "quic", "ssh", "http", "silent", NULL};

static enum match match_start(const char *bytes, size_t size, const char *start)
{
    if (size > 0 && memcmp(bytes, start, MIN(size, strlen(start))) != 0)
        return MATCH_NO;
    return size < strlen(start) ? MATCH_MAYBE : MATCH_YES;
}

/* Redis, RTSP and SIP begin with the same words, so the version after the target decides. */
static enum match match_target(const char *bytes, size_t size, size_t at)
{
    while (at < size && (unsigned char)bytes[at] > ' ')
        if (++at == HTTP_LINE_BYTES)
            return MATCH_YES;
    return match_start(bytes + at, size - at, " HTTP/");
}

static enum match match_http(const char *bytes, size_t size)
{
    static const char *const methods[] = {
        "GET ",   "HEAD ", "POST ",  "PUT ",   "DELETE ", "CONNECT ",   "OPTIONS ",  "TRACE ",
        "PATCH ", "PRI ",  "QUERY ", "PURGE ", "REPORT ", "SEARCH ",    "PROPFIND ", "PROPPATCH ",
        "MKCOL ", "COPY ", "MOVE ",  "LOCK ",  "UNLOCK ", "MKCALENDAR "};
    enum match best = MATCH_NO;

    for (size_t i = 0; i < ARRAY_LENGTH(methods); i++) {
        enum match match = match_start(bytes, size, methods[i]);

        if (match == MATCH_YES)
            return match_target(bytes, size, strlen(methods[i]));
        best = MAX(best, match);
    }
    return best;
}

enum match detect_in_stream(enum detect protocol, const void *bytes, size_t size)
{
    switch (protocol) {
    case DETECT_TLS:
        return match_start(bytes, size, "\x16\x03");
    case DETECT_SSH:
        return match_start(bytes, size, "SSH-");
    case DETECT_HTTP:
        return match_http(bytes, size);
    case DETECT_SILENT:
        return size == 0 ? MATCH_MAYBE : MATCH_NO;
    default:
        return MATCH_NO;
    }
}
