/* The record layer. */
#include "net/tls/record.h"

#include "base/log.h"

#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>

enum {
    /* With the start of a record from before, it decrypts to no more than a flow's buffer takes. */
    READ_BYTES = 48 << 10,
    RECORD_BYTES = 17 << 10,
    WRITE_BYTES = 64 << 10,
    WRITE_OVERHEAD = 1 << 10,
    /* Only a peer that asks for key updates and reads nothing gets this far. */
    OUTPUT_MAX = 256 << 10,
};

static int queues_read(BIO *bio, char *buffer, size_t size, size_t *count)
{
    struct queue *input = &((struct tls *)BIO_get_data(bio))->input;

    BIO_clear_retry_flags(bio);
    *count = MIN(size, queue_size(input));
    if (*count == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(buffer, input->bytes + input->start, *count);
    input->start += *count;
    return 1;
}

static int queues_write(BIO *bio, const char *bytes, size_t size, size_t *count)
{
    struct queue *output = &((struct tls *)BIO_get_data(bio))->output;

    BIO_clear_retry_flags(bio);
    *count = size;
    return queue_size(output) < OUTPUT_MAX && queue_append(output, bytes, size);
}

static long queues_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Its method is made on first use, and kept for good. Returns NULL when out of memory. */
static BIO *create_bio(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static BIO_METHOD *method;

    pthread_mutex_lock(&lock);
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "queues"))) {
        BIO_meth_set_read_ex(method, queues_read);
        BIO_meth_set_write_ex(method, queues_write);
        BIO_meth_set_ctrl(method, queues_control);
    }
    const BIO_METHOD *made = method;
    pthread_mutex_unlock(&lock);
    return made ? BIO_new(made) : NULL;
}

static bool is_busy(const struct tls *tls)
{
    return tls->handshake && tls->handshake->busy;
}

static void fail_stream(struct stream *stream)
{
    struct tls *tls = tls_of(stream);
    const char *cause = ERR_reason_error_string(ERR_peek_last_error());

    if (cause)
        LOG_LIMITED(LOG_LEVEL_WARNING, "endpoint \"%s\": TLS with %s failed: %s",
                    tls->endpoint_name, SSL_is_server(tls->ssl) ? "a client" : "an upstream",
                    cause);
    ERR_clear_error();
    tls->stage = TLS_FAILED;
    stream->fault = STREAM_RESET;
    stream->readable = true;
}

bool tls_flush(struct stream *stream)
{
    struct tls *tls = tls_of(stream);
    struct queue *output = &tls->output;

    if (tls->holds_tickets && tls->stage != TLS_FAILED)
        return true;
    while (queue_size(output) > 0 && stream->writable && stream->fault == STREAM_OK)
        output->start +=
            stream_write_raw(stream, output->bytes + output->start, queue_size(output));
    if (!queue_settle(output))
        fail_stream(stream);
    tls->layer.has_unsent = queue_size(output) > 0;
    return !tls->layer.has_unsent;
}

static void flush_layer(struct stream *stream)
{
    if (!is_busy(tls_of(stream)))
        tls_flush(stream);
}

/* A reset behind close_notify cuts nothing. A peer that closes with a ticket unread sends one. */
static void note_end(struct stream *stream)
{
    tls_of(stream)->stage = TLS_ENDED;
    stream->end_seen = true;
    if (stream->fault == STREAM_RESET)
        stream->fault = STREAM_GONE;
}

static size_t decrypt(struct stream *stream, char *buffer, size_t size)
{
    struct tls *tls = tls_of(stream);
    size_t total = 0;
    size_t count;

    while (total < size && tls->stage == TLS_OPEN &&
           (queue_size(&tls->input) > 0 || SSL_pending(tls->ssl) > 0)) {
        if (SSL_read_ex(tls->ssl, buffer + total, size - total, &count)) {
            total += count;
            continue;
        }
        int error = SSL_get_error(tls->ssl, 0);
        if (error == SSL_ERROR_ZERO_RETURN)
            note_end(stream);
        else if (error != SSL_ERROR_WANT_READ)
            fail_stream(stream);
    }
    return total;
}

/* Only close_notify is a clean end: without it, anyone on the path could cut the stream short. */
static ssize_t read_layer(struct stream *stream, void *buffer, size_t size)
{
    struct tls *tls = tls_of(stream);
    char space[READ_BYTES];

    if (tls->stage == TLS_OPEN && !tls->layer.has_more) {
        /* What a small read has no use for stays in the socket, as far as records allow. */
        ssize_t count = stream_read_raw(stream, space, MIN(MAX(size, RECORD_BYTES), sizeof space));
        if (count > 0)
            queue_borrow(&tls->input, space, sizeof space, (size_t)count);
        else if (count != -EAGAIN)
            fail_stream(stream);
    }
    size_t total = decrypt(stream, buffer, size);
    if (tls->stage != TLS_OPEN)
        queue_clear(&tls->input);
    if (!queue_settle(&tls->input))
        fail_stream(stream);
    tls_flush(stream);

    tls->layer.has_more =
        tls->stage != TLS_OPEN || queue_size(&tls->input) > 0 || SSL_pending(tls->ssl) > 0;
    tls->layer.has_partial =
        SSL_has_pending(tls->ssl) || strcmp(SSL_rstate_string(tls->ssl), "RB") == 0;
    stream->readable |= tls->layer.has_more;
    if (total > 0)
        return (ssize_t)total;
    return tls->stage == TLS_OPEN ? -EAGAIN : tls->stage == TLS_ENDED ? 0 : -ECONNRESET;
}

static size_t count_held(struct layer *layer)
{
    struct tls *tls = CONTAINER_OF(layer, struct tls, layer);

    return queue_size(&tls->input) + (size_t)SSL_pending(tls->ssl);
}

static bool read_rest_of_message(struct stream *stream)
{
    SSL *ssl = tls_of(stream)->ssl;
    int result = SSL_do_handshake(ssl);

    if (result != 1 && SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ)
        fail_stream(stream);
    return result == 1 || stream->fault != STREAM_OK;
}

/*
 * OpenSSL writes nothing while it has a part of a message such as a ticket. The reader may be held
 * up, so this takes the rest from the socket, and not a byte more. The event that brings more bytes
 * also says that the socket is writable.
 */
static bool prepare_to_write(struct stream *stream)
{
    struct tls *tls = tls_of(stream);

    tls->holds_tickets = false;
    bool ready =
        stream->fault != STREAM_OK || !SSL_in_init(tls->ssl) || read_rest_of_message(stream);
    while (!ready) {
        char space[READ_BYTES];
        ssize_t count = stream_peek(stream, space, sizeof space);

        if (count <= 0) {
            if (count != -EAGAIN)
                fail_stream(stream);
            stream->writable = false;
            return false;
        }
        queue_clear(&tls->input);
        queue_borrow(&tls->input, space, sizeof space, (size_t)count);
        ready = read_rest_of_message(stream);
        size_t taken = (size_t)count - queue_size(&tls->input);
        queue_clear(&tls->input);
        if (taken > 0)
            stream_read_raw(stream, space, taken);
    }
    return true;
}

/* All the records of one write go to the socket together. */
static size_t write_layer(struct stream *stream, const void *bytes, size_t size)
{
    struct tls *tls = tls_of(stream);
    char space[WRITE_BYTES + WRITE_OVERHEAD];
    size_t count = 0;

    if (!prepare_to_write(stream) || !tls_flush(stream) || stream->fault != STREAM_OK)
        return 0;
    queue_borrow(&tls->output, space, sizeof space, 0);
    if (!SSL_write_ex(tls->ssl, bytes, MIN(size, WRITE_BYTES), &count))
        fail_stream(stream);
    tls_flush(stream);
    return count;
}

static bool finish_layer(struct stream *stream)
{
    struct tls *tls = tls_of(stream);

    if (!tls->end_written && !prepare_to_write(stream))
        return false;
    if (!tls->end_written && stream->fault == STREAM_OK && SSL_shutdown(tls->ssl) < 0)
        fail_stream(stream);
    tls->end_written = true;
    return tls_flush(stream);
}

static void close_layer(struct stream *stream, bool reset)
{
    struct tls *tls = tls_of(stream);

    if (!reset && !tls->handshake)
        finish_layer(stream);
    if (is_busy(tls))
        tls->handshake->orphaned = true;
    else
        tls_destroy(tls);
}

struct tls *tls_create(SSL_CTX *context, const char *endpoint_name)
{
    static const struct layer_calls calls = {read_layer,   write_layer, flush_layer,
                                             finish_layer, count_held,  close_layer};
    struct tls *tls = malloc(sizeof *tls);
    SSL *ssl = SSL_new(context);
    BIO *bio = create_bio();
    if (!tls || !ssl || !bio) {
        ERR_clear_error();
        BIO_free(bio);
        SSL_free(ssl);
        free(tls);
        return NULL;
    }
    *tls = (struct tls){.layer.calls = &calls, .ssl = ssl, .endpoint_name = endpoint_name};
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    return tls;
}

void handshake_drop_spares(struct handshake *handshake)
{
    while (handshake->spares.count > 0)
        SSL_CTX_free(handshake->spares.list[--handshake->spares.count]);
    queue_clear(&handshake->hello);
}

void handshake_destroy(struct handshake *handshake)
{
    if (!handshake)
        return;
    handshake_drop_spares(handshake);
    share_give(handshake->share, handshake->resource, 1);
    share_release(handshake->share);
    free(handshake);
}

void tls_destroy(struct tls *tls)
{
    handshake_destroy(tls->handshake);
    SSL_free(tls->ssl);
    queue_clear(&tls->input);
    queue_clear(&tls->output);

    free(tls);
}
