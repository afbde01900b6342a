/* An input is a DNS reply. What is read from it must be a sorted set of hosts of bounded size. */
#include "fuzz.h"

#include "net/dns/reply.h"

#include <stdlib.h>
#include <string.h>

void fuzz_prepare(const char *program)
{
    static const char reply[] = "\0\0\x81\x80\0\1\0\3\0\0\0\0"
                                "\1x\0\0\1\0\1"
                                "\xc0\x0c\0\5\0\1\0\0\0\7\0\3\1y\0"
                                "\1y\0\0\1\0\1\0\0\0\7\0\4\x7f\0\0\1"
                                "\1y\0\0\x1c\0\1\0\0\0\7\0\x10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1";
    static const char services[] = "\0\0\x81\x80\0\1\0\1\0\0\0\0"
                                   "\1x\0\0\x21\0\1"
                                   "\xc0\x0c\0\x21\0\1\0\0\0\7\0\x09\0\1\0\2\0\3\1y\0";

    (void)program;
    fuzz_seed(services, sizeof services - 1);
    fuzz_seed(reply, sizeof reply - 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct answer answer = {0};

    if (!dns_reply_read(data, size, AF_INET, &answer))
        REQUIRE(!answer.has_records);
    dns_reply_read(data, size, AF_INET6, &answer);
    REQUIRE(answer.count <= ANSWER_ADDRESSES_MAX);
    for (unsigned i = 1; i < answer.count; i++)
        REQUIRE(ip_compare_hosts(&answer.addresses[i - 1], &answer.addresses[i]) < 0);

    answer = (struct answer){0};
    if (!dns_reply_read(data, size, FAMILY_SRV, &answer))
        REQUIRE(!answer.has_records && answer.service_count == 0);
    for (unsigned i = 0; i < answer.service_count; i++)
        REQUIRE(memchr(answer.services[i].target, '\0', SRV_TARGET_BYTES));
    free(answer.services);
    return 0;
}
