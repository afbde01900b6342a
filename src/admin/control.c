#include "admin/control.h"

#include "admin/commands.h"
#include "base/text.h"
#include "daemon/internal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define FAILED "%s failed, nothing changed:"
#define NO_MEMORY "the daemon is out of memory\n"

enum {
    CALLERS_MOST = 16,
    REQUEST_MS = 5000,
    REPLY_MS = 30000,
};

static struct lane *lane_of(const struct caller *caller)
{
    return caller->control->daemon->lane;
}

static void drop(struct caller *caller)
{
    timer_cancel(lane_of(caller), &caller->deadline);
    watch_close(lane_of(caller), &caller->watch);
    list_remove(&caller->link);
    caller->control->caller_count--;
    free(caller->body);
    free(caller);
}

static void on_deadline(struct timer *timer)
{
    drop(CONTAINER_OF(timer, struct caller, deadline));
}

/* Returns whether there is more that can be sent later. */
static bool send_some(struct caller *caller)
{
    struct msghdr message = {.msg_iov = caller->unsent, .msg_iovlen = ARRAY_LENGTH(caller->unsent)};
    ssize_t sent = sendmsg(caller->watch.fd, &message, MSG_NOSIGNAL);

    if (sent < 0)
        return errno == EAGAIN || errno == EINTR;
    for (size_t i = 0, left = (size_t)sent; left > 0; i++) {
        struct iovec *part = &caller->unsent[i];
        size_t size = MIN(left, part->iov_len);
        *part = (struct iovec){(char *)part->iov_base + size, part->iov_len - size};
        left -= size;
    }
    return caller->unsent[0].iov_len + caller->unsent[1].iov_len > 0;
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct caller *caller = CONTAINER_OF(watch, struct caller, watch);

    (void)events;
    if (!send_some(caller))
        drop(caller);
}

void caller_reply(struct caller *caller, bool ok, char *body)
{
    static char no_memory[] = NO_MEMORY;
    char *text = body ? body : no_memory;
    size_t size = strlen(text);
    int header_size = snprintf(caller->header, sizeof caller->header, "%s %zu\n",
                               ok && body ? "ok" : "error", size);

    caller->in_command = false;
    caller->body = body;
    caller->unsent[0] = (struct iovec){caller->header, (size_t)header_size};
    caller->unsent[1] = (struct iovec){text, size};
    if (send_some(caller) && !caller->control->closed &&
        watch_start(lane_of(caller), &caller->watch, EPOLLOUT, on_writable) == 0)
        timer_start(lane_of(caller), &caller->deadline, REPLY_MS, on_deadline);
    else
        drop(caller);
}

void caller_say(struct caller *caller, bool ok, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    caller_reply(caller, ok, text_vline(format, arguments));
    va_end(arguments);
}

void control_log_failure(const char *what, const char *reasons)
{
    log_line(LOG_LEVEL_ERROR, FAILED, what);
    log_lines(LOG_LEVEL_ERROR, reasons ? reasons : NO_MEMORY);
}

void caller_fail(struct caller *caller, const char *what, const char *reasons)
{
    char *body;

    caller_reply(caller, false,
                 asprintf(&body, FAILED "\n%s", what, reasons ? reasons : NO_MEMORY) < 0 ? NULL
                                                                                         : body);
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct caller *caller = CONTAINER_OF(watch, struct caller, watch);
    ssize_t count = recv(watch->fd, caller->request + caller->request_size,
                         sizeof caller->request - caller->request_size, 0);

    (void)events;
    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            drop(caller);
        return;
    }
    caller->request_size += (size_t)count;
    const char *end = memchr(caller->request, '\n', caller->request_size);
    if (!end && caller->request_size < sizeof caller->request)
        return;

    watch_stop(lane_of(caller), watch);
    timer_cancel(lane_of(caller), &caller->deadline);
    caller->in_command = true;
    if (end)
        command_run(caller, caller->request, (size_t)(end - caller->request));
    else
        caller_say(caller, false, "the request is too long; the limit is %d bytes",
                   CALLER_REQUEST_BYTES);
}

/* The oldest is the likeliest to be stuck. */
static void make_room(struct control *control)
{
    LIST_EACH (link, &control->callers) {
        struct caller *caller = CONTAINER_OF(link, struct caller, link);
        if (control->caller_count > CALLERS_MOST && !caller->in_command) {
            LOG_LIMITED(LOG_LEVEL_WARNING, "control: dropped the oldest of %d clients",
                        CALLERS_MOST);
            drop(caller);
        }
    }
}

static void accept_caller(struct service *service, int fd, const union ip *client)
{
    struct control *control = CONTAINER_OF(service, struct control, service);
    struct caller *caller = calloc(1, sizeof *caller);

    (void)client;
    if (!caller) {
        close(fd);
        return;
    }
    caller->control = control;
    caller->watch.fd = fd;
    control->caller_count++;
    make_room(control);
    list_insert(&control->callers, &caller->link);

    if (control->caller_count > CALLERS_MOST)
        caller_say(caller, false, "the daemon is busy with %d commands; try again", CALLERS_MOST);
    else if (watch_start(lane_of(caller), &caller->watch, EPOLLIN, on_readable) == 0)
        timer_start(lane_of(caller), &caller->deadline, REQUEST_MS, on_deadline);
    else
        drop(caller);
}

void control_init(struct control *control, struct daemon *daemon)
{
    *control = (struct control){.service.accept = accept_caller, .daemon = daemon};
    list_init(&control->callers);
}

void control_close(struct control *control)
{
    control->closed = true;
    LIST_EACH (link, &control->callers) {
        struct caller *caller = CONTAINER_OF(link, struct caller, link);
        if (!caller->in_command)
            drop(caller);
    }
}
