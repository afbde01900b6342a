/* An input is blocks, one a line. At the edges of each, the set must agree with a linear search. */
#include "fuzz.h"

#include "base/cidr.h"
#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    BLOCKS_MAX = 256
};

typedef unsigned __int128 number;

struct block {
    bool v4;
    number first;
    number last;
};

void fuzz_prepare(const char *program)
{
    (void)program;
    fuzz_seed_text("10.0.0.0/8\n10.1.0.0/16\n127.0.0.1\nunix\n[::1]\nfd00::/8\n::ffff:0:0/96");
    fuzz_seed_text("::1\n::3\n::5\n::7\n::9\n::b\n::1:0/112\n1::/64\n8000::/1");
    fuzz_seed_text("1.0.0.1\n1.0.0.3\n1.0.0.5\n1.0.0.7\n1.0.0.9\n1.0.1.0/24\n255.0.0.0/8");
}

/* For text that the set has taken. */
static struct block read_block(char *text)
{
    char *host = strsep(&text, "/");
    uint8_t bytes[16];
    number first = 0;

    host += *host == '[';
    host[strcspn(host, "]")] = '\0';
    unsigned bits = strchr(host, ':') ? 128 : 32;
    REQUIRE(inet_pton(bits == 32 ? AF_INET : AF_INET6, host, bytes) == 1);
    for (unsigned i = 0; i < bits / 8; i++)
        first = first << 8 | bytes[i];

    unsigned long prefix = text ? strtoul(text, NULL, 10) : bits;
    REQUIRE(prefix <= bits);
    number span = bits - prefix == 128 ? ~(number)0 : ((number)1 << (bits - prefix)) - 1;
    REQUIRE((first & span) == 0);
    bool v4 = bits == 32 || first >> 32 == 0xffff;
    if (v4)
        first = (uint32_t)first;
    return (struct block){v4, first, first + span};
}

static void compare(const struct cidr_set *set, const struct block *blocks, size_t count, bool v4,
                    number value)
{
    union ip ip = {0};
    bool listed = false;

    ip.sa.sa_family = v4 ? AF_INET : AF_INET6;
    if (v4) {
        value = (uint32_t)value;
        ip.v4.sin_addr.s_addr = htonl((uint32_t)value);
    } else {
        for (unsigned i = 0; i < 16; i++)
            ip.v6.sin6_addr.s6_addr[15 - i] = (uint8_t)(value >> 8 * i);
    }
    for (size_t i = 0; i < count; i++)
        listed |= blocks[i].v4 == v4 && blocks[i].first <= value && value <= blocks[i].last;
    REQUIRE(cidr_set_contains(set, &ip) == listed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cidr_set *set = cidr_set_create();
    struct block blocks[BLOCKS_MAX];
    size_t count = 0;
    bool has_unix = false;
    char *text = strndup((const char *)data, size);

    for (char *rest = text; rest && count < BLOCKS_MAX;) {
        char *line = strdup(strsep(&rest, "\n"));
        const char *why;
        int error = cidr_set_add(set, line, &why);

        if (error)
            REQUIRE(error == -EINVAL && strstr(why, "; ") && text_is_plain(why));
        else if (strcasecmp(line, "unix") == 0)
            has_unix = true;
        else
            blocks[count++] = read_block(line);
        free(line);
    }
    REQUIRE(cidr_set_seal(set) == 0);
    REQUIRE(cidr_set_contains(set, &(union ip){.sa.sa_family = AF_UNIX}) == has_unix);
    for (const struct block *block = blocks; block < blocks + count; block++) {
        const number edges[] = {block->first - 1, block->first, block->last, block->last + 1};

        for (size_t i = 0; i < ARRAY_LENGTH(edges); i++)
            compare(set, blocks, count, block->v4, edges[i]);
    }
    cidr_set_destroy(set);
    free(text);
    return 0;
}
