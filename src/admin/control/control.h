/*
 * The clients of the control socket, on lane 0. Each sends one line of JSON, and gets "ok LENGTH"
 * or "error LENGTH", a newline and that many bytes. A long reply comes in frames of that form, and
 * each but the last says "more LENGTH".
 */
#pragma once

#include "admin/daemon_info.h"
#include "admin/report.h"
#include "base/list.h"
#include "runtime/timer.h"
#include "runtime/watch.h"
#include "server/server.h"
#include "upgrade/old_process.h"

enum {
    CONTROL_REQUEST_BYTES = 4096
};

struct control_client;

/* The owner sets the first five fields, zeroes the rest, and calls control_init. */
struct control {
    struct lane *lane;
    const struct daemon_info *info;
    const struct old_process *old_process;
    /* These two reply to the client, now or later. */
    void (*reload)(struct control *control, struct control_client *client);
    void (*upgrade)(struct control *control, struct control_client *client);

    struct service service;
    struct list clients; /* the one that has been stalled longest is first */
    unsigned client_count;
    unsigned client_limit;
    size_t listing_bytes;
    bool closed;
};

/* From its request to its reply a caller belongs to the command, and stays whatever it does. */
struct control_client {
    struct control *control;
    struct list link;
    struct list waiting; /* for the command's use */
    struct watch watch;
    struct timer deadline;
    uint64_t active_ms; /* when it last took some of its reply */
    bool in_command;
    char request[CONTROL_REQUEST_BYTES];
    size_t request_size;
    char header[32];
    char *body;
    struct report *report;
    size_t listing_bytes;
    bool has_last_frame;
    struct iovec unsent[2];
};

void control_init(struct control *control);

/* Drops every caller, except that one in a command still gets as much as its socket takes. */
void control_close(struct control *control);

/* Ends the command. Takes over `body`, where NULL stands for lack of memory. */
void control_reply(struct control_client *client, bool ok, char *body);

/* Ends the command. Takes over `report`, where NULL stands for lack of memory. */
void control_send_report(struct control_client *client, struct report *report);

/* Whether the latest command may wait, and still leave places for those that do not. */
bool control_may_wait(const struct control *control);

/* Counts the memory until the client goes. If there is no room, ends the command and says false. */
bool control_reserve_listing(struct control_client *client, size_t size);

/* Ends the command with the advice to try again, and logs that. */
void control_refuse_busy(struct control_client *client, const char *reason);

/* Logs that a reload or upgrade changed nothing. `reasons` are escaped lines, or NULL when out of
 * memory. */
void control_log_failure(const char *what, const char *reasons);

/* Replies with the same words. */
void control_fail(struct control_client *client, const char *what, const char *reasons);

/* Ends the command with one line, which is escaped. */
void control_say(struct control_client *client, bool ok, const char *format, ...) PRINTF_LIKE(3);
