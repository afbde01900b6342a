#include "fixture.h"

#include "fuzz.h"

#include "config/load/load.h"
#include "net/dns/resolver.h"
#include "net/socket.h"
#include "server/admission.h"
#include "server/internal.h"
#include "session/session.h"
#include "session/tcp/setup.h"
#include "session/udp/dispatch.h"
#include "session/udp/evict.h"
#include "session/udp/hold.h"
#include "session/udp/one_way.h"
#include "upgrade/state.h"
#include "upstream/monitor/monitor.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PORT = 7910
};

#define FORBID(name)                                                                               \
    WRAP(void, name, void)                                                                         \
    {                                                                                              \
        fuzz_fail(__FILE__, __LINE__, "nothing calls " #name);                                     \
    }

FORBID(sendmmsg)
FORBID(spawn_successor)
FORBID(config_load)

/* A session that was still being set up goes on to its upstream. */
WRAP(int, connect, int fd, const struct sockaddr *address, socklen_t size)
{
    (void)fd, (void)address, (void)size;
    errno = ECONNREFUSED;
    return -1;
}

WRAP(void, resolver_ask, struct resolver *resolver, struct query *query)
{
    (void)resolver, (void)query;
}

/* No look-up is answered, so the wait for the first answers ends at once. */
WRAP(void, monitor_start, struct monitor *monitor, struct task *prepared)
{
    __real_monitor_start(monitor, NULL);
    if (prepared)
        prepared->run(prepared);
}

static struct context *context;
static struct config *config;

/* The last that was made. A loader that fails may leave this one without a session. */
static struct {
    struct lane_state *lane_state;
    struct admission admission;
    enum protocol protocol;
} reservation;

WRAP(int, admission_restore, struct lane_state *lane_state, struct admission *admission,
     enum protocol protocol, const union ip *client)
{
    int error = __real_admission_restore(lane_state, admission, protocol, client);

    reservation.lane_state = lane_state;
    reservation.admission = *admission;
    reservation.protocol = protocol;
    return error;
}

/* Delivering them would send to an address of the input's choosing. */
WRAP(bool, udp_hold_adopt, struct listener *listener, const struct udp_key *key,
     const struct datagram_run *run)
{
    (void)listener;
    REQUIRE(datagram_run_at(run, datagram_run_count(run) - 1).size <= run->size);
    free(held_run_create(key, run));
    return true;
}

static void finish_job(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, result);

    job->work(job);
    job->done(job);
}

/* With no second thread, an input takes the same course every time. */
WRAP(int, executor_submit, struct executor *executor, struct lane *lane, struct job *job)
{
    (void)executor;
    job->result.run = finish_job;
    lane_post(lane, &job->result);
    return 0;
}

/* A loopback address made from the process id, so that targets can run side by side. */
static union ip own_address(unsigned offset)
{
    union ip ip = {0};

    ip.v4.sin_family = AF_INET;
    ip.v4.sin_addr.s_addr = htonl(0x7f400000U + (uint32_t)getpid());
    ip_set_port(&ip, (uint16_t)(PORT + offset));
    return ip;
}

void fixture_prepare(void)
{
    union ip echo = own_address(0);
    union ip relay = own_address(1);
    char *errors;
    char *text;

    REQUIRE(asprintf(&text,
                     "control = false; log = { level = \"error\"; }; endpoints = ("
                     "{ name = \"echo\"; listen = \"%s\"; protocol = \"both\"; echo = true; },"
                     "{ name = \"relay\"; listen = \"%s\"; protocol = \"both\";"
                     "  forward = [\"" FIXTURE_UPSTREAM "\", \"" FIXTURE_BACKUP "\"];"
                     "  routes = ({ name = \"" FIXTURE_ROUTE "\"; server_name = \"h3.test\";"
                     "    forward = \"" FIXTURE_UPSTREAM "\"; on_down = \"close\"; },"
                     "    { starts_with = \"db\"; forward = ({ srv = \"" FIXTURE_SRV "\"; }); });"
                     "  detect_timeout = \"1h\"; handshake_timeout = 0;"
                     "  max_sessions_per_source = 2; });",
                     ip_format(&echo).text, ip_format(&relay).text) > 0);
    REQUIRE(config_parse("fixture", text, strlen(text), &config, &errors) == 0);
    free(text);
    REQUIRE(context_create(CONTEXT_MANUAL, FIXTURE_LANES, NULL, &context) == 0);
    REQUIRE(signal(SIGPIPE, SIG_IGN) != SIG_ERR);
}

struct call {
    struct task task;
    struct fixture *fixture;
    void (*function)(struct fixture *fixture);
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);

    call->function(call->fixture);
}

void fixture_call(struct fixture *fixture, void (*function)(struct fixture *fixture))
{
    struct call call = {{.run = run_call}, fixture, function};

    lane_post(fixture->daemon.lane, &call.task);
    /* What a socket sets off in a poll that ran no task is only seen by the next. */
    for (int quiet = 0; quiet < 2;)
        quiet = context_poll(context, UINT_MAX) > 0 ? 0 : quiet + 1;
}

static struct handover *handover_of(struct fixture *fixture)
{
    return &fixture->daemon.new_process.handover;
}

static bool is_sound(struct fixture *fixture)
{
    return !handover_of(fixture)->error && !handover_of(fixture)->message.failed;
}

/* fixture_call has waited for the step already. */
static void ignore_step(struct task *task)
{
    (void)task;
}

static struct task stepped = {.run = ignore_step};

static void note_prepared(struct task *task)
{
    CONTAINER_OF(task, struct fixture, prepared)->is_prepared = true;
}

static void take_listeners(struct fixture *fixture)
{
    struct error_text error_text;

    if (!format_load(handover_of(fixture), fixture->daemon.new_process.old_version)) {
        handover_of(fixture)->error = -EPROTO;
        return;
    }
    fixture->prepared.run = note_prepared;
    handover_accept(handover_of(fixture), &fixture->prepared);
    if (is_sound(fixture) && daemon_apply(&fixture->daemon, config, NULL, &error_text) < 0)
        handover_of(fixture)->error = -EINVAL;
}

static void take_state(struct fixture *fixture)
{
    struct predecessor *old =
        daemon_load(handover_of(fixture), fixture->daemon.new_process.old_version);

    /* HANDOVER_FD is not ours to close, so the old process is one that has exited. */
    if (old) {
        list_remove(&old->link);
        free(old);
    }
    handover_restore(handover_of(fixture), &stepped);
}

static void resume(struct fixture *fixture)
{
    server_resume(fixture->daemon.info.server, &stepped);
}

/* Takes over the message. Returns whether all is sound. */
static bool deliver(struct fixture *fixture, struct wire_message *message,
                    void (*take)(struct fixture *fixture))
{
    struct wire_message *own = &handover_of(fixture)->message;
    size_t before = fixture->given.end / sizeof(int);

    REQUIRE(queue_append(&fixture->given, message->fds.bytes, message->fds.end));
    if (is_sound(fixture)) {
        wire_clear(own);
        *own = *message;
        *message = (struct wire_message){0};
        fixture_call(fixture, take);
        message = own;
    }
    /* Those that were not taken stay open until the end, so that no number is used again. */
    for (size_t i = 0; i < wire_fd_count(message); i++)
        if (wire_fds(message)[i] >= 0)
            ((int *)(void *)fixture->given.bytes)[before + i] = -wire_fds(message)[i];
    if (message != own)
        wire_clear(message);
    return is_sound(fixture);
}

static bool succeed(struct fixture *fixture, struct wire_message *listeners,
                    struct wire_message *state)
{
    struct daemon *daemon = &fixture->daemon;
    struct lane *lanes[FIXTURE_LANES];

    for (unsigned i = 0; i < FIXTURE_LANES; i++)
        lanes[i] = context_lane(context, i);
    *daemon = (struct daemon){
        .info = {.io = {.lanes = FIXTURE_LANES}},
        .config = config,
        .lane = lanes[0],
    };

    struct server_setup setup = {
        .lanes = lanes,
        .lane_count = FIXTURE_LANES,
        .sessions = {setup_start, udp_serve, udp_evict, one_way_close_all, session_notify_all}};
    REQUIRE(server_create(&setup, &daemon->info.server) == 0);
    daemon_connect_parts(daemon);

    if (deliver(fixture, listeners, take_listeners))
        REQUIRE(fixture->is_prepared); /* A successor asks for the state only then. */
    fixture->loaded = deliver(fixture, state, take_state);
    if (fixture->loaded) {
        fixture_call(fixture, resume);
        handover_clear(handover_of(fixture));
    }
    return fixture->loaded;
}

static void add_fd(struct wire_message *message, int fd)
{
    REQUIRE(fd >= 0 && queue_append(&message->fds, &fd, sizeof fd));
}

static struct wire_message message_of(const void *bytes, size_t size)
{
    return (struct wire_message){.bytes = {fuzz_copy(bytes, size), .end = size, .capacity = size}};
}

bool fixture_open(struct fixture *fixture, const void *bytes, size_t size)
{
    struct wire_message listeners = message_of(bytes, size);
    struct wire_message state = message_of(bytes, size);

    *fixture = (struct fixture){0};
    for (unsigned i = 0; i < FIXTURE_LISTENERS - 1; i++) {
        union ip address = own_address(i / 2);
        add_fd(&listeners, socket_listen(&address, i == 0 || i == 2 ? SOCK_STREAM : SOCK_DGRAM,
                                         (struct listen_options){0}));
    }
    add_fd(&listeners, socket(AF_INET, SOCK_STREAM, 0));
    while (fixture->peer_count < FIXTURE_PAIRS) {
        int pair[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
        add_fd(&state, pair[0]);
        fixture->peers[fixture->peer_count++] = pair[1];
    }
    return succeed(fixture, &listeners, &state);
}

static void offer(struct fixture *fixture)
{
    handover_offer(handover_of(fixture));
}

/* The successor has the same endpoints, so PREPARED is what this daemon would send itself. */
static void freeze_sessions(struct fixture *fixture)
{
    endpoint_names_save(handover_of(fixture));
    handover_pause(handover_of(fixture), &stepped);
}

/* What the other process would receive. */
static struct wire_message copy_message(const struct wire_message *message)
{
    struct wire_message copy = message_of(message->bytes.bytes, message->bytes.end);

    for (size_t i = 0; i < wire_fd_count(message); i++)
        add_fd(&copy, dup(wire_fds(message)[i]));
    return copy;
}

bool fixture_upgrade(struct fixture *fixture, struct fixture *next)
{
    struct wire_message *packed = &handover_of(fixture)->message;

    fixture_call(fixture, offer);
    struct wire_message listeners = copy_message(packed);
    fixture_call(fixture, freeze_sessions);

    struct wire_message state = copy_message(packed);

    *next = (struct fixture){0};
    return succeed(next, &listeners, &state);
}

static void note_stopped(struct task *task)
{
    CONTAINER_OF(task, struct fixture, daemon.stopped)->stopped = true;
}

/* The daemon exits after a failed load. This does the tidying up, so that leaks can be found. */
static void undo_load(struct server *server)
{
    unsigned count = 0;

    for (unsigned i = 0; i < server->lane_count; i++) {
        LIST_EACH (link, &server->lane_states[i]->sessions) {
            CONTAINER_OF(link, struct session, link)->frozen = true;
            count++;
        }
    }
    if (count < server_session_count(server))
        admission_leave(reservation.lane_state, &reservation.admission, reservation.protocol);
    server->instead_of_serving = NULL;
}

static void stop(struct fixture *fixture)
{
    struct server *server = fixture->daemon.info.server;

    if (!fixture->loaded)
        undo_load(server);
    predecessors_disconnect(&fixture->daemon.predecessors);
    server_hand_over(server);
    fixture->daemon.stopped.run = note_stopped;
    server_drain(server, &fixture->daemon.stopped);
    server_cut(server);
}

void fixture_close(struct fixture *fixture)
{
    fixture_call(fixture, stop);
    REQUIRE(fixture->stopped);
    handover_clear(handover_of(fixture));
    server_destroy(fixture->daemon.info.server);

    const int *given = (int *)(void *)fixture->given.bytes;
    for (size_t i = 0; i < fixture->given.end / sizeof(int); i++) {
        bool was_open = close(abs(given[i])) == 0;
        REQUIRE(given[i] < 0 ? was_open : !was_open || !fixture->loaded);
    }
    queue_clear(&fixture->given);
    for (size_t i = 0; i < fixture->peer_count; i++)
        close(fixture->peers[i]);
}
