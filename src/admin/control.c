#include "admin/control.h"

#include "admin/commands.h"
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
    free(client->body);
    free(client);
}

static void on_deadline(struct timer *timer)
{
    drop(CONTAINER_OF(timer, struct control_client, deadline));
}

/* Returns whether there is more that can be sent later. */
static bool send_some(struct control_client *client)
{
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
    return client->unsent[0].iov_len + client->unsent[1].iov_len > 0;
}

static void on_writable(struct watch *watch, uint32_t events)
{
    struct control_client *client = CONTAINER_OF(watch, struct control_client, watch);

    (void)events;
    if (!send_some(client))
        drop(client);
}

void control_reply(struct control_client *client, bool ok, char *body)
{
    static char no_memory[] = NO_MEMORY;
    char *text = body ? body : no_memory;
    size_t size = strlen(text);
    int header_size = snprintf(client->header, sizeof client->header, "%s %zu\n",
                               ok && body ? "ok" : "error", size);

    client->in_command = false;
    client->body = body;
    client->unsent[0] = (struct iovec){client->header, (size_t)header_size};
    client->unsent[1] = (struct iovec){text, size};
    if (send_some(client) && !client->control->closed &&
        watch_start(lane_of(client), &client->watch, EPOLLOUT, on_writable) == 0)
        timer_start(lane_of(client), &client->deadline, REPLY_MS, on_deadline);
    else
        drop(client);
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

/* The oldest is the likeliest to be stuck. */
static void make_room(struct control *control)
{
    LIST_EACH (link, &control->clients) {
        struct control_client *client = CONTAINER_OF(link, struct control_client, link);
        if (control->client_count > CLIENTS_MAX && !client->in_command) {
            LOG_LIMITED(LOG_LEVEL_WARNING, "control: dropped the oldest of %d clients",
                        CLIENTS_MAX);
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

    if (control->client_count > CLIENTS_MAX)
        control_say(client, false, "the daemon is busy with %d commands; try again", CLIENTS_MAX);
    else if (watch_start(lane_of(client), &client->watch, EPOLLIN, on_readable) == 0)
        timer_start(lane_of(client), &client->deadline, REQUEST_MS, on_deadline);
    else
        drop(client);
}

void control_init(struct control *control)
{
    control->service.accept = accept_client;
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
