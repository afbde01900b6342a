/* Finds the server name and the protocols in a TLS ClientHello, however it is cut into records. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    HELLO_MAX = 20 << 10, /* with the headers of its records */
    HELLO_NAME_BYTES = 256,
    HELLO_ALPN_BYTES = 512,
};

struct client_hello {
    char name[HELLO_NAME_BYTES]; /* empty if there is none; may hold any byte but NUL */
    /*
     * The protocols that the client offers, each led by a byte with its length, as many as fit.
     * The list is empty if the extension is malformed or repeated.
     */
    uint8_t alpn[HELLO_ALPN_BYTES];
    size_t alpn_size;
};

/*
 * Looks at the start of a stream. Returns 0 once the whole hello is there, -EAGAIN before,
 * -EMSGSIZE if it would be longer than HELLO_MAX, or -EPROTO if it is none. After an error the name
 * and the protocols are empty.
 */
int client_hello_parse(const void *bytes, size_t size, struct client_hello *hello);

/* The same for a handshake message that comes without records, as it does in QUIC. */
int client_hello_parse_message(const void *bytes, size_t size, struct client_hello *hello);
