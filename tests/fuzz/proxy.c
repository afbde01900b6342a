/* An input is the start of a stream, and also a datagram. */
#include "fuzz.h"

#include "net/proxy_protocol.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    EVERY_PREFIX_BELOW = 128,
    PREFIX_STEP = 251
};

void fuzz_prepare(const char *program)
{
    static const char *const lines[] = {"PROXY UNKNOWN\r\n",
                                        "PROXY TCP4 127.0.0.1 127.0.0.2 1024 80\r\n",
                                        "PROXY TCP6 ::1 ::ffff:127.0.0.2 65535 0\r\n"};

    (void)program;
    for (size_t i = 0; i < sizeof lines / sizeof *lines; i++) {
        struct proxy_header header;
        char binary[PROXY_WRITE_MAX];

        REQUIRE(proxy_parse(lines[i], strlen(lines[i]), SOCK_STREAM, &header) > 0);
        fuzz_seed_text(lines[i]);
        fuzz_seed(binary, proxy_write(binary, 2, SOCK_STREAM, &header));
    }
}

static ssize_t parse(const void *bytes, size_t size, int type, struct proxy_header *header)
{
    void *copy = fuzz_copy(bytes, size);
    ssize_t result = proxy_parse(copy, size, type, header);

    free(copy);
    return result;
}

/* Bytewise, since the addresses become the key of a UDP session. */
static bool are_alike(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct proxy_header)) == 0;
}

static void check_round_trip(const struct proxy_header *header, unsigned version, int type)
{
    struct proxy_header again;
    char written[PROXY_WRITE_MAX];
    size_t size = proxy_write(written, version, type, header);

    REQUIRE(parse(written, size, type, &again) == (ssize_t)size && are_alike(header, &again));
}

/* However the stream is cut, the parser waits until it can give the one verdict. */
static void check_prefixes(const uint8_t *data, size_t size, ssize_t verdict,
                           const struct proxy_header *header)
{
    bool decided = false;

    for (size_t cut = 0; cut < size; cut += cut < EVERY_PREFIX_BELOW ? 1 : PREFIX_STEP) {
        struct proxy_header early;
        ssize_t result = parse(data, cut, SOCK_STREAM, &early);

        REQUIRE(result == verdict || (result == -EAGAIN && !decided));
        decided = result != -EAGAIN;
        if (verdict > 0)
            REQUIRE(cut < (size_t)verdict ? !decided : decided && are_alike(header, &early));
    }
}

/* Whatever TLVs came in, the header that passes them on names the same client. */
static void check_tlvs(const uint8_t *data, size_t size, const struct proxy_header *header)
{
    uint8_t *copy = fuzz_copy(data, size);
    size_t start = proxy_find_tlvs(copy, size);
    struct proxy_tlvs tlvs = {0};
    struct proxy_header again;

    REQUIRE(start <= size);
    tlvs.size = proxy_write(tlvs.header, 2, SOCK_STREAM, header);
    proxy_tlvs_add_server_name(&tlvs, "a.test");
    proxy_tlvs_pass_on(&tlvs, copy + start, size - start);
    REQUIRE(parse(tlvs.header, tlvs.size, SOCK_STREAM, &again) == (ssize_t)tlvs.size &&
            are_alike(header, &again));
    free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct proxy_header header;
    struct proxy_header of_datagram;
    ssize_t verdict = proxy_parse(data, size, SOCK_STREAM, &header);
    ssize_t as_datagram = proxy_parse(data, size, SOCK_DGRAM, &of_datagram);

    check_prefixes(data, size, verdict, &header);
    if (verdict > 0 && data[0] != 'P')
        REQUIRE(as_datagram == verdict && are_alike(&header, &of_datagram));
    else
        REQUIRE(as_datagram == -EPROTO || as_datagram == -EMSGSIZE);
    if (verdict <= 0) {
        REQUIRE(verdict == -EPROTO || verdict == -EMSGSIZE ||
                (verdict == -EAGAIN && size < PROXY_READ_MAX));
        return 0;
    }
    REQUIRE((size_t)verdict <= size && verdict <= PROXY_READ_MAX);
    check_round_trip(&header, 1, SOCK_STREAM);
    check_round_trip(&header, 2, SOCK_STREAM);
    check_round_trip(&header, 2, SOCK_DGRAM);
    check_tlvs(data, (size_t)verdict, &header);
    return 0;
}
