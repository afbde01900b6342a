/* An input is the start of a stream. It is also the body of a hello that is put into records. */
#include "fuzz.h"

#include "net/tls/client_hello.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    RECORD_HEADER_BYTES = 5,
    MESSAGE_HEADER_BYTES = 4,
    BODY_MAX = 2048, /* which fits HELLO_MAX even with a record for each byte */
    PREFIXES = 16,
};

struct verdict {
    int error;
    struct client_hello hello;
};

/* Returns the length. `stream` has room for HELLO_MAX. */
static size_t frame(uint8_t *stream, const void *body, size_t size, size_t record_size)
{
    uint8_t message[MESSAGE_HEADER_BYTES + BODY_MAX] = {1, 0, (uint8_t)(size >> 8), (uint8_t)size};
    size_t total = MESSAGE_HEADER_BYTES + size;
    uint8_t *out = stream;

    memcpy(message + MESSAGE_HEADER_BYTES, body, size);
    for (size_t done = 0; done < total; done += record_size) {
        size_t part = MIN(record_size, total - done);
        uint8_t header[RECORD_HEADER_BYTES] = {22, 3, 1, (uint8_t)(part >> 8), (uint8_t)part};

        out = mempcpy(mempcpy(out, header, sizeof header), message + done, part);
    }
    return (size_t)(out - stream);
}

static struct verdict parse(const void *bytes, size_t size)
{
    void *copy = fuzz_copy(bytes, size);
    struct verdict verdict;

    memset(verdict.hello.name, 'x', sizeof verdict.hello.name);
    verdict.error = client_hello_parse(copy, size, &verdict.hello);
    free(copy);
    REQUIRE(strnlen(verdict.hello.name, HELLO_NAME_BYTES) < (verdict.error ? 1 : HELLO_NAME_BYTES));
    return verdict;
}

static bool agree(const struct verdict *a, const struct verdict *b)
{
    return a->error == b->error && strcmp(a->hello.name, b->hello.name) == 0 &&
           a->hello.alpn_size == b->hello.alpn_size &&
           memcmp(a->hello.alpn, b->hello.alpn, a->hello.alpn_size) == 0;
}

void fuzz_prepare(const char *program)
{
    static const char body[] = "\3\3"
                               "thirty-two bytes that are random"
                               "\0"                               /* no session id */
                               "\0\2\x13\1"                       /* a cipher suite */
                               "\1\0"                             /* no compression */
                               "\0\x22"                           /* extensions: */
                               "\0\x2b\0\3\2\3\4"                 /* versions */
                               "\0\x10\0\5\0\3\2h2"               /* protocols */
                               "\0\0\0\x0e\0\x0c\0\0\tw.example"; /* the name */
    uint8_t stream[HELLO_MAX];
    size_t size = frame(stream, body, sizeof body - 1, 50);

    (void)program;
    REQUIRE(strcmp(parse(stream, size).hello.name, "w.example") == 0);
    fuzz_seed(stream, size);
    fuzz_seed(body, sizeof body - 1);
}

/* However the stream is cut, the parser waits until it can give the one verdict. */
static void check_prefixes(const uint8_t *data, size_t size)
{
    struct verdict whole = parse(data, size);
    bool decided = false;

    REQUIRE(whole.error == 0 || whole.error == -EPROTO || whole.error == -EMSGSIZE ||
            (whole.error == -EAGAIN && size < HELLO_MAX));
    for (size_t cut = 0; cut < size; cut += 1 + size / PREFIXES) {
        struct verdict early = parse(data, cut);

        REQUIRE(agree(&early, &whole) || (early.error == -EAGAIN && !decided));
        decided = early.error != -EAGAIN;
    }
}

static void check_records(const uint8_t *body, size_t size)
{
    static uint8_t stream[HELLO_MAX];
    struct verdict whole = parse(stream, frame(stream, body, size, HELLO_MAX));
    size_t length = frame(stream, body, size, 1 + body[size - 1]);
    struct verdict pieces = parse(stream, length);

    REQUIRE(agree(&whole, &pieces) && (whole.error == 0 || whole.error == -EPROTO));
    REQUIRE(memmem(body, size, whole.hello.name, strlen(whole.hello.name)));
    REQUIRE(parse(stream, length - 1).error == -EAGAIN);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_prefixes(data, size);
    if (size > 0 && size <= BODY_MAX)
        check_records(data, size);
    return 0;
}
