#include "upgrade/successor.h"

#include "base/text.h"
#include "upgrade/spawn.h"
#include "upgrade/wire.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    STALLED_S = 15,
    PAUSED_S = 3,
    PREPARING_S = 600,
    PROGRESS_NS = 5 * 1000 * 1000, /* of CPU time in a second; an idle daemon takes less */
};

int successor_open(struct successor *successor)
{
    int ends[2];

    *successor = (struct successor){.channel = -1, .far_end = -1, .pidfd = -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    successor->channel = ends[0];
    successor->far_end = ends[1];
    return 0;
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void successor_close(struct successor *successor)
{
    close_if_open(&successor->channel);
    close_if_open(&successor->far_end);
    close_if_open(&successor->pidfd);
    free(successor->reasons);
    successor->reasons = NULL;
}

void successor_interrupt(const struct successor *successor)
{
    shutdown(successor->channel, SHUT_RDWR);
}

void successor_signal(const struct successor *successor, int number)
{
    syscall(SYS_pidfd_send_signal, successor->pidfd, number, NULL, 0);
}

/* Returns 0 when that is not known. */
static int64_t cpu_time_ns(pid_t pid)
{
    clockid_t clock;
    struct timespec used;

    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) < 0)
        return 0;
    return (int64_t)used.tv_sec * 1000 * 1000 * 1000 + used.tv_nsec;
}

/* Returns 0 when there is something to read, -ETIMEDOUT after a stall, or -ETIME at the limit. */
static int wait_while_working(struct successor *successor)
{
    struct pollfd channel = {.fd = successor->channel, .events = POLLIN};
    int64_t used_ns = cpu_time_ns(successor->pid);

    for (unsigned stalled_s = 0; stalled_s < STALLED_S;) {
        if (poll(&channel, 1, 1000) > 0)
            return 0;
        if (++successor->waited_s >= PREPARING_S)
            return -ETIME;
        int64_t before_ns = used_ns;
        used_ns = cpu_time_ns(successor->pid);
        stalled_s = used_ns - before_ns >= PROGRESS_NS ? 0 : stalled_s + 1;
    }
    return -ETIMEDOUT;
}

#define FAIL(successor, ...) ((successor)->reasons = text_line(__VA_ARGS__), false)

/*
 * Waits for a message, unless sending has failed with `error`. After any trouble the channel is
 * shut and then read once more: either the successor's message is there by then, or sending it
 * fails.
 */
static bool expect(struct successor *successor, int error, enum message_type wanted,
                   struct wire_message *message)
{
    if (!error && wanted != MESSAGE_COMMIT)
        error = wait_while_working(successor);
    int type = error ? error : wire_receive(successor->channel, message);

    if (type < 0) {
        error = type;
        successor_interrupt(successor);
        wire_clear(message);
        type = wire_receive(successor->channel, message);
    }
    if (type == (int)wanted)
        return true;

    struct wire_reader from = unpack(message);
    const char *said = type == MESSAGE_FAILED ? unpack_text(&from) : "";
    if (*said) {
        successor->reasons = strdup(said);
        return false;
    }
    if (error == -EPIPE)
        return FAIL(successor, "the new process ended without a word; see its log");
    if (error == -ETIMEDOUT)
        return FAIL(successor, "the new process did not answer within %d s, and was killed",
                    wanted == MESSAGE_COMMIT ? PAUSED_S : STALLED_S);
    if (error == -ETIME)
        return FAIL(successor, "the new process was still not ready after %d s, and was killed",
                    PREPARING_S);
    if (error && error != -EBADMSG)
        return FAIL(successor, "cannot talk to the new process: %s", strerror(-error));
    return FAIL(successor, "the new process does not speak this version's protocol");
}

/* Sends a message, and replaces it with the answer. */
static bool exchange(struct successor *successor, enum message_type type,
                     struct wire_message *message, enum message_type wanted)
{
    int error = wire_send(successor->channel, type, message);

    wire_clear(message);
    return expect(successor, error, wanted, message);
}

static bool agree_on_format(struct successor *successor, struct wire_message *hello)
{
    struct wire_reader from = unpack(hello);
    uint64_t oldest = unpack_number(&from, UINT32_MAX);
    uint64_t newest = unpack_number(&from, UINT32_MAX);

    text_escape(successor->version, sizeof successor->version, unpack_text(&from));
    if (hello->failed)
        return FAIL(successor, "the new process does not speak this version's protocol");
    if (oldest > STATE_FORMAT || newest < STATE_FORMAT)
        return FAIL(successor,
                    "version %s reads state formats %" PRIu64 " to %" PRIu64
                    ", and this one writes %d; restart instead",
                    successor->version, oldest, newest, STATE_FORMAT);
    return true;
}

bool successor_prepare(struct successor *successor, char **arguments,
                       struct wire_message *listeners)
{
    struct wire_message hello = {0};

    successor->pid = spawn_successor(arguments, successor->far_end);
    close_if_open(&successor->far_end);
    if (successor->pid < 0)
        return FAIL(successor, "cannot start %s: %s", spawn_path(), strerror(-successor->pid));
    successor->pidfd = (int)syscall(SYS_pidfd_open, successor->pid, 0);
    if (successor->pidfd < 0 && errno != ESRCH)
        return FAIL(successor, "cannot keep track of the new process: %s", strerror(errno));

    wire_set_timeout(successor->channel, STALLED_S);
    bool agreed = expect(successor, 0, MESSAGE_HELLO, &hello) && agree_on_format(successor, &hello);
    wire_clear(&hello);
    return agreed && exchange(successor, MESSAGE_LISTENERS, listeners, MESSAGE_PREPARED);
}

bool successor_commit(struct successor *successor, struct wire_message *state)
{
    wire_set_timeout(successor->channel, PAUSED_S);
    return exchange(successor, MESSAGE_STATE, state, MESSAGE_COMMIT);
}
