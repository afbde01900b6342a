/*
 * The clients of the control socket, on lane 0. Each sends one line of JSON, and gets "ok LENGTH"
 * or "error LENGTH", a newline and that many bytes.
 */
#pragma once

#include "admin/daemon_info.h"
#include "base/list.h"
#include "runtime/timer.h"
#include "runtime/watch.h"
#include "server/server.h"
#include "upgrade/old_process.h"

enum {
    CONTROL_REQUEST_BYTES = 4096
};

struct control_client;

/* The owner sets the first six fields, zeroes the rest, and calls control_init. */
struct control {
    struct lane *lane;
    struct executor *executor;
    const struct daemon_info *info;
    const struct old_process *old_process;
    /* These two reply to the client, now or later. */
    void (*reload)(struct control *control, struct control_client *client);
    void (*upgrade)(struct control *control, struct control_client *client);

    struct service service;
    struct list clients; /* oldest first */
    unsigned client_count;
    bool closed;
};

/* From its request to its reply a caller belongs to the command, and stays whatever it does. */
struct control_client {
    struct control *control;
    struct list link;
    struct list waiting; /* for the command's use */
    struct watch watch;
    struct timer deadline;
    bool in_command;
    char request[CONTROL_REQUEST_BYTES];
    size_t request_size;
    char header[32];
    char *body;
    struct iovec unsent[2];
};

void control_init(struct control *control);

/* Drops every caller, except that one in a command still gets as much as its socket takes. */
void control_close(struct control *control);

/* Ends the command. Takes over `body`, where NULL stands for lack of memory. */
void control_reply(struct control_client *client, bool ok, char *body);

/* Logs that a reload or upgrade changed nothing. `reasons` are escaped lines, or NULL when out of
 * memory. */
void control_log_failure(const char *what, const char *reasons);

/* Replies with the same words. */
void control_fail(struct control_client *client, const char *what, const char *reasons);

/* Ends the command with one line, which is escaped. */
void control_say(struct control_client *client, bool ok, const char *format, ...) PRINTF_LIKE(3);
