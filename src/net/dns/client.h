/* Asks DNS servers for the records of one name and family, through c-ares, on one lane. */
#pragma once

#include "net/dns/answer.h"
#include "net/dns/settings.h"
#include "runtime/lane.h"

#define DNS_NO_REPLY "no DNS server answers"

struct dns_client;

/* It cannot be withdrawn, and must last until it is done. */
struct dns_request {
    int family;
    struct answer *answer; /* the records are added to it */
    /*
     * `failure` is static, or NULL after a server has given the records or denied having any.
     * There is no reply after a time-out, or when the query could not be sent.
     */
    void (*done)(struct dns_request *request, const char *failure, bool has_reply);
};

/*
 * Runs `progressed` after each batch of replies; unlike `done`, it may call these functions.
 * Returns NULL with a static cause in `why`.
 */
struct dns_client *dns_client_create(struct lane *lane, const struct dns_settings *settings,
                                     struct task *progressed, const char **why);

/* Open requests fail. Takes NULL. */
void dns_client_destroy(struct dns_client *client);

/*
 * `name` ends in a dot. The request may be done before this returns. It times out no sooner than it
 * would in glibc, but it may do so much later.
 */
void dns_client_ask(struct dns_client *client, struct dns_request *request, const char *name);

/* Sends again what is overdue. Call it regularly while requests are open. */
void dns_client_poll(struct dns_client *client);
