#include "admin/control/control.h"

#include "admin/client_limit.h"
#include "admin/control/commands.h"
#include "base/text.h"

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
    CLIENTS_MAX = 16,
    REQUEST_MS = 5000,
    REPLY_MS = 30000,
    STALLED_MS = 1000,
    FRAME_BYTES = 64 << 10,
    LISTINGS_BYTES = 32 << 20, /* all together; one alone may be larger */
};

static struct lane *lane_of(const struct control_client *client)
{
    return client->control->lane;
}

static void drop(struct control_client *client)
{
    timer_cancel(lane_of(client), &client->deadline);
    watch_close(lane_of(client), &client->watch);
    list_remove(&client->link);
    client->control->client_count--;
    client->control->listing_bytes -= client->listing_bytes;
    report_free(client->report);
    free(client->body);
    free(client);
}

static void on_deadline(struct timer *timer)
{
    struct control_client *client = CONTAINER_OF(timer, struct control_client, deadline);

    LOG_LIMITED(LOG_LEVEL_WARNING, "control: dropped a client that was too slow to %s",
                client->report || client->has_last_frame ? "read its reply" : "send its request");
    drop(client);
}

static void note_activity(struct control_client *client)
{
    client->active_ms = lane_now_ms(lane_of(client));
    list_remove(&client->link);
    list_insert(&client->control->clients, &client->link);
}

static size_t unsent_size(const struct control_client *client)
{
    return client->unsent[0].iov_len + client->unsent[1].iov_len;
}

static void set_frame(struct control_client *client, const char *verdict, char *text, size_t size)
{
    int header_size = snprintf(client->header, sizeof client->header, "%s %zu\n", verdict, size);

    client->unsent[0] = (struct iovec){client->header, (size_t)header_size};
    client->unsent[1] = (struct iovec){text, size};
    client->has_last_frame = strcmp(verdict, "more") != 0;
}

static void set_no_memory_frame(struct control_client *client)
{
    static char text[] = NO_MEMORY;

    set_frame(client, "error", text, strlen(text));
}

/* One piece in a turn, so that a long report does not hold up the lane. */
static void advance_report(struct control_client *client)
{
    struct report *report = client->report;
    struct queue *text = &report->text;

    report_advance(report);
    if (report->state == REPORT_FAILED) {
        set_no_memory_frame(client);
    } else if (report->state == REPORT_FINISHED || queue_size(text) >= FRAME_BYTES) {
        set_frame(client, report->state == REPORT_FINISHED ? "ok" : "more", text->bytes, text->end);
        text->end = 0; /* the bytes stay until the next piece, which follows the sending */
    }
}

/* Returns whether there is more that can be sent later. */
static bool send_some(struct control_client *client)
{
    if (unsent_size(client) == 0)
        advance_report(client);

    struct msghdr message = {.msg_iov = client->unsent, .msg_iovlen = ARRAY_LENGTH(client->unsent)};
    ssize_t sent = sendmsg(client->watch.fd, &message, MSG_NOSIGNAL);
    if (sent < 0)
        return errno == EAGAIN || errno == EINTR;
    for (size_t i = 0, left = (size_t)sent; left > 0; i++) {
        struct iovec *part = &client->unsent[i];
        size_t size = MIN(left, part->iov_len);
        *part = (struct iovec){(char *)part->iov_base + size, part->iov_len - size};
        left -= size;
    }
    note_activity(client);
    return unsent_size(client) > 0 || !client->has_last_frame;
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct control_client *client = CONTAINER_OF(watch, struct control_client, watch);

    (void)events;
    if (!send_some(client))
        drop(client);
}

static void start_reply(struct control_client *client)
{
    bool has_more = send_some(client);

    client->in_command = false;
    while (client->control->closed && has_more && unsent_size(client) == 0)
        has_more = send_some(client);
    if (has_more && !client->control->closed &&
        watch_start(lane_of(client), &client->watch, EPOLLOUT, on_writable) == 0)
        timer_start(lane_of(client), &client->deadline, REPLY_MS, on_deadline);
    else
        drop(client);
}

void control_reply(struct control_client *client, bool ok, char *body)
{
    client->body = body;
    if (body)
        set_frame(client, ok ? "ok" : "error", body, strlen(body));
    else
        set_no_memory_frame(client);
    start_reply(client);
}

void control_send_report(struct control_client *client, struct report *report)
{
    client->report = report;
    if (!report)
        set_no_memory_frame(client);
    start_reply(client);
}

void control_say(struct control_client *client, bool ok, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    control_reply(client, ok, text_vline(format, arguments));
    va_end(arguments);
}

void control_log_failure(const char *what, const char *reasons)
{
    log_line(LOG_LEVEL_ERROR, FAILED, what);
    log_lines(LOG_LEVEL_ERROR, reasons ? reasons : NO_MEMORY);
}

void control_fail(struct control_client *client, const char *what, const char *reasons)
{
    char *body;

    control_reply(client, false,
                  asprintf(&body, FAILED "\n%s", what, reasons ? reasons : NO_MEMORY) < 0 ? NULL
                                                                                          : body);
}

void control_refuse_busy(struct control_client *client, const char *reason)
{
    LOG_LIMITED(LOG_LEVEL_WARNING, "control: refused a command: %s", reason);
    control_say(client, false, "%s; try again", reason);
}

bool control_may_wait(const struct control *control)
{
    unsigned count = 0;

    LIST_EACH (link, &control->clients)
        count += CONTAINER_OF(link, struct control_client, link)->in_command;
    return count <= control->client_limit * 3 / 4;
}

static bool listing_fits(const struct control *control, size_t size)
{
    return control->listing_bytes == 0 || control->listing_bytes + size <= LISTINGS_BYTES;
}

bool control_reserve_listing(struct control_client *client, size_t size)
{
    struct control *control = client->control;

    LIST_EACH (link, &control->clients) {
        struct control_client *other = CONTAINER_OF(link, struct control_client, link);
        if (!listing_fits(control, size) && other->listing_bytes > 0 && !other->in_command &&
            lane_now_ms(control->lane) >= other->active_ms + STALLED_MS) {
            LOG_LIMITED(LOG_LEVEL_WARNING,
                        "control: dropped an unread listing of sessions to make room for another");
            drop(other);
        }
    }
    if (!listing_fits(control, size)) {
        control_refuse_busy(client, "other listings of sessions are using the memory for them");
        return false;
    }
    client->listing_bytes = size;
    control->listing_bytes += size;
    return true;
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct control_client *client = CONTAINER_OF(watch, struct control_client, watch);
    ssize_t count = recv(watch->fd, client->request + client->request_size,
                         sizeof client->request - client->request_size, 0);

    (void)events;
    if (count <= 0) {
        if (count == 0 || (errno != EAGAIN && errno != EINTR))
            drop(client);
        return;
    }
    client->request_size += (size_t)count;
    const char *end = memchr(client->request, '\n', client->request_size);
    if (!end && client->request_size < sizeof client->request)
        return;

    watch_stop(lane_of(client), watch);
    timer_cancel(lane_of(client), &client->deadline);
    client->in_command = true;
    if (end)
        command_run(client, client->request, (size_t)(end - client->request));
    else
        control_say(client, false, "the request is too long; the limit is %d bytes",
                    CONTROL_REQUEST_BYTES);
}

/* control_may_wait sees to it that there is always one to drop. */
static void make_room(struct control *control)
{
    LIST_EACH (link, &control->clients) {
        struct control_client *client = CONTAINER_OF(link, struct control_client, link);
        if (control->client_count > control->client_limit && !client->in_command) {
            LOG_LIMITED(LOG_LEVEL_WARNING, "control: dropped the longest stalled of %u clients",
                        control->client_limit);
            drop(client);
        }
    }
}

static void accept_client(struct service *service, int fd, const union ip *peer)
{
    struct control *control = CONTAINER_OF(service, struct control, service);
    struct control_client *client = calloc(1, sizeof *client);

    (void)peer;
    if (!client) {
        close(fd);
        return;
    }
    client->control = control;
    client->watch.fd = fd;
    control->client_count++;
    make_room(control);
    list_insert(&control->clients, &client->link);

    if (watch_start(lane_of(client), &client->watch, EPOLLIN, on_readable) < 0) {
        drop(client);
        return;
    }
    timer_start(lane_of(client), &client->deadline, REQUEST_MS, on_deadline);
    /* Now, or the clients behind it in the backlog could push it out before it is heard. */
    on_readable(&client->watch, EPOLLIN);
}

void control_init(struct control *control)
{
    control->service.accept = accept_client;
    control->client_limit = client_limit(CLIENTS_MAX);
    list_init(&control->clients);
}

void control_close(struct control *control)
{
    control->closed = true;
    LIST_EACH (link, &control->clients) {
        struct control_client *client = CONTAINER_OF(link, struct control_client, link);
        if (!client->in_command)
            drop(client);
    }
}
