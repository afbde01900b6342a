/* TLS as a layer over a stream. Handshakes run on the executor, and records on the lane. */
#pragma once

#include "base/ip.h"
#include "net/failure.h"
#include "net/proxy_protocol.h"
#include "net/quota.h"
#include "net/stream.h"
#include "runtime/coroutine.h"
#include "runtime/executor.h"

struct ssl_ctx_st;

enum {
    TLS_CONTEXTS_MAX = 6
};

/* A client is served by the first whose certificate it can use. */
struct tls_contexts {
    struct ssl_ctx_st *list[TLS_CONTEXTS_MAX];
    size_t count;
};

/*
 * Both put the layer on the stream, and return 0 or -ENOMEM. The caller has taken one handshake of
 * that kind from `share`, which is given back in any case. `endpoint_name` is for the log, and must
 * last until the stream is closed.
 */
int tls_accept(struct stream *stream, struct share *share, const struct tls_contexts *contexts,
               const char *endpoint_name);

/* The server must prove `server_name`, or `ip` if that is NULL. */
int tls_connect(struct stream *stream, struct share *share, struct ssl_ctx_st *context,
                const char *endpoint_name, const char *server_name, const union ip *ip);

/*
 * Returns 0 when the handshake is done, -ECONNRESET, or -EPROTO with the cause in tls_failure.
 * After -EAGAIN, begin `wakeup` and call again when it has finished, which the stream's events must
 * also cause.
 */
int tls_handshake(struct stream *stream, struct lane *lane, struct branch *wakeup);

/* For -EPROTO, -ETIMEDOUT or an error of our own. The text lasts until the stream is closed. */
struct failure tls_failure(const struct stream *stream, int error);
bool tls_was_resumed(const struct stream *stream);

/* Adds what the finished handshake with a client has settled. */
void tls_describe(const struct stream *stream, struct proxy_tlvs *tlvs);
