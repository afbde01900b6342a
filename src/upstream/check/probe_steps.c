/* The probe of check.steps, and of send and expect, which are one step. With none it has passed. */
#include "upstream/check/probe_kind.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* Drops what is held up to the end of the match. The rest is for the next step. */
static bool take_match(struct probe *probe, const struct config_bytes *expect)
{
    const char *match = memmem(probe->held, probe->held_size, expect->bytes, expect->size);

    if (!match || probe->held_size == 0)
        return false;
    probe_drop_held(probe, expect->size > 0 ? (size_t)(match - probe->held) + expect->size
                                            : probe->held_size);
    return true;
}

/* The error is -EAGAIN while more may come, and -ENOMSG for a reply without the expected bytes. */
static struct failure expect_on_stream(struct probe *probe, const struct config_bytes *expect)
{
    while (!take_match(probe, expect)) {
        size_t room = sizeof probe->held - probe->held_size;
        size_t count = 0;

        if (room > 0) {
            struct failure failure =
                probe_receive(probe, probe->held + probe->held_size, room, &count);
            if (failure.error)
                return failure;
        }
        if (count == 0)
            return (struct failure){.error = -ENOMSG};
        probe->held_size += count;
    }
    return (struct failure){0};
}

static struct failure expect_datagram(struct probe *probe, const struct config_bytes *expect)
{
    size_t count;
    struct failure failure = probe_receive(probe, probe->held, sizeof probe->held, &count);

    if (!failure.error && !memmem(probe->held, count, expect->bytes, expect->size))
        failure.error = -ENOMSG;
    return failure;
}

static struct failure expect_reply(struct probe *probe, const struct config_bytes *expect)
{
    return probe_is_udp(probe) ? expect_datagram(probe, expect) : expect_on_stream(probe, expect);
}

static void fail_step(struct probe *probe, struct failure failure)
{
    char text[256];

    if (failure.error == -ENOMSG)
        failure = failure_of_server("the check got an unexpected reply");
    if (probe->config->step_count > 1) {
        snprintf(text, sizeof text, "step %u: %s", probe->step + 1, failure.text);
        failure.text = text;
    }
    probe_conclude(probe, failure);
}

void probe_run_steps(struct coroutine *coroutine)
{
    struct probe *probe = CONTAINER_OF(coroutine, struct probe, coroutine);
    const struct probe_step *steps = probe->config->steps;
    struct failure failure;

    COROUTINE (coroutine) {
        for (probe->step = 0; probe->step < probe->config->step_count; probe->step++) {
            failure =
                probe_send(probe, steps[probe->step].send.bytes, steps[probe->step].send.size);
            if (failure.error)
                return fail_step(probe, failure);
            if (!steps[probe->step].expect.bytes)
                continue;

            while ((failure = expect_reply(probe, &steps[probe->step].expect)).error == -EAGAIN) {
                probe_begin_waiting(probe);
                AWAIT_FIRST_OF(coroutine);
                if (probe_has_timed_out(probe)) {
                    failure = failure_of_server("the check got no expected reply in time");
                    return fail_step(probe, probe_blame_time_out(probe, failure));
                }
            }
            if (failure.error)
                return fail_step(probe, failure);
        }
        probe_conclude(probe, (struct failure){0});
    }
}
