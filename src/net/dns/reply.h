/*
 * Reads the addresses or SRV records in a DNS reply. c-ares would miss a record that comes before
 * its alias, or take the records of any name, depending on its version.
 */
#pragma once

#include "net/dns/answer.h"

enum {
    DNS_ALIASES_MAX = 16 /* in a chain */
};

/* The type of the records of AF_INET, AF_INET6 or FAMILY_SRV. */
int dns_record_type(int family);

/*
 * Adds the records of the name in the question, and of the names that its aliases lead to.
 * Returns false, with `answer` as it was, if the reply is malformed or reports an error. For
 * FAMILY_SRV the answer must be empty.
 */
bool dns_reply_read(const uint8_t *message, size_t size, int family, struct answer *answer);
