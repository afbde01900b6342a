/*
 * An input is what a client writes to the control socket of a daemon with sessions. That daemon
 * never becomes ready, so a reload or an upgrade is queued and does not begin.
 */
#include "fixture.h"
#include "fuzz.h"
#include "sample.h"
#include "server/shared.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    REPLY_MAX = 1 << 16
};

static struct wire_message sample;
static int pair[2];

void fuzz_prepare(const char *program)
{
    static const char *const seeds[] = {
        "{\"command\":\"status\"}\n",
        "{\"command\":\"metrics\"}\n",
        "{\"command\":\"reload\"}\n",
        "{\"command\":\"upgrade\"}\n",
        "{\"command\":\"\\u001b\\u202e\"}\n",
        "{\"command\":\"kill\",\"id\":2}\n",
        "{\"command\":\"sessions\"}\n",
        "{\"command\":\"block\",\"source\":\"127.0.0.0/8\",\"for\":\"1m\"}\n",
        "{\"command\":\"block\",\"source\":\"unix\",\"json\":true}\n",
        ("{\"command\":\"unblock\",\"source\":\"" SAMPLE_BLOCK "\"}\n"),
        "{\"command\":\"sources\"}\n",
        "{\"command\":\"kill\",\"endpoint\":\"relay\",\"client\":\"127.0.0.0/8\"}\n",
        "{\"command\":\"kill\",\"upstream\":\"127.64.0.0\",\"json\":true}\n",
        ("{\"command\":\"sessions\",\"upstream\":\"" FIXTURE_UPSTREAM "\",\"client\":\"::/0\"}\n"),
        ("{\"command\":\"drain\",\"endpoint\":\"relay\",\"upstream\":\"" FIXTURE_UPSTREAM "\"}\n"),
        "{\"command\":\"disable\",\"all\":true,\"upstream\":\"a.test:7001\",\"json\":true}\n",
        "{\"command\":\"blocks\"}\n",
        "{\"command\":\"sessions\",\"endpoint\":\"relay\"}\n",
        "{\"command\":\"enable\",\"endpoint\":\"echo\",\"upstream\":\"\"}\n",
        ("{\"command\":\"enable\",\"endpoint\":\"relay\",\"upstream\":\"" FIXTURE_BACKUP "\"}\n"),
        ("{\"command\":\"disable\",\"endpoint\":\"relay\",\"upstream\":\"" FIXTURE_UPSTREAM
         "\"}\n"),
    };

    (void)program;
    fixture_prepare();
    sample = sample_state();
    for (size_t i = 0; i < ARRAY_LENGTH(seeds); i++)
        fuzz_seed_text(seeds[i]);
}

static void accept_client(struct fixture *fixture)
{
    struct service *service = &fixture->daemon.control.service;

    service->accept(service, pair[1], &(union ip){.sa.sa_family = AF_UNIX});
}

static void answer_queued(struct fixture *fixture)
{
    struct daemon *daemon = &fixture->daemon;

    LIST_EACH (link, &daemon->reload.waiting) {
        list_remove(link);
        control_say(CONTAINER_OF(link, struct control_client, waiting), false, "no reload here");
    }
    if (daemon->old_process.requester)
        control_say(daemon->old_process.requester, false, "no upgrade here");
    daemon->old_process.requester = NULL;
}

/* Returns whether it says "ok". */
static bool check_reply(const char *reply, size_t size)
{
    bool ok = strncmp(reply, "ok ", 3) == 0;
    char *body;

    REQUIRE(strlen(reply) == size && (ok || strncmp(reply, "error ", 6) == 0));
    size_t length = strtoul(strchr(reply, ' '), &body, 10);
    REQUIRE(*body++ == '\n');
    REQUIRE(strlen(body) == length);
    REQUIRE(*body == '{' ? fuzz_json_is_plain(body) : fuzz_lines_are_plain(body));
    REQUIRE(ok || strchr(body, '\n')[1] == '\0');
    return ok;
}

/* The number of sessions in the reply to kill, drain or block, or else 0. */
static unsigned long said_to_have_ended(const char *reply)
{
    static const char *const leads[] = {"\nkilled ", "{\"killed\":", "{\"moved\":", "; ended ",
                                        "\"ended\":"};

    if (strstr(reply, "\nkilled session "))
        return 1;
    for (size_t i = 0; i < ARRAY_LENGTH(leads); i++)
        if (strstr(reply, leads[i]))
            return strtoul(strstr(reply, leads[i]) + strlen(leads[i]), NULL, 10);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char reply[REPLY_MAX + 1];
    struct fixture fixture;

    REQUIRE(fixture_open(&fixture, sample.bytes.bytes, sample.bytes.end));
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);

    /* In two parts, so that the request has to be put together. */
    REQUIRE(write(pair[0], data, size / 2) >= 0);
    fixture_call(&fixture, accept_client);
    send(pair[0], data + size / 2, size - size / 2, 0);
    shutdown(pair[0], SHUT_WR);
    fixture_call(&fixture, answer_queued);
    fixture_call(&fixture, answer_queued);
    /* The command "sources" takes a second. */
    while (server_shared(fixture.daemon.info.server)->censuses.count > 0) {
        usleep(100000);
        fixture_call(&fixture, answer_queued);
    }
    REQUIRE(fixture.daemon.control.client_count == 0);

    ssize_t length = read(pair[0], reply, REPLY_MAX);
    REQUIRE(length >= 0 && length < REPLY_MAX);
    REQUIRE((length > 0) == (size >= CONTROL_REQUEST_BYTES || memchr(data, '\n', size)));
    reply[length] = '\0';
    bool ok = length > 0 && check_reply(reply, (size_t)length);
    unsigned ended = SAMPLE_SESSIONS - server_session_count(fixture.daemon.info.server);
    REQUIRE(ended == (ok ? said_to_have_ended(reply) : 0));

    close(pair[0]);
    fixture_close(&fixture);
    return 0;
}
