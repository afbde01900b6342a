/* Finds the server name in a TLS ClientHello, however it is cut into records. */
#pragma once

#include <stddef.h>

enum {
    HELLO_MAX = 20 << 10, /* with the headers of its records */
    HELLO_NAME_BYTES = 256,
};

/*
 * Looks at the start of a stream. Returns 0 once the whole hello is there, -EAGAIN before,
 * -EMSGSIZE if it would be longer than HELLO_MAX, or -EPROTO if it is none. `name` is empty unless
 * the hello has a name, which may hold any byte but NUL.
 */
int client_hello_parse(const void *bytes, size_t size, char name[HELLO_NAME_BYTES]);
