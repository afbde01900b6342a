#include "ctl/client.h"

#include "admin/control/control.h"
#include "ctl/print.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum {
    HEADER_BYTES = 24,
    BODY_BYTES = 1 << 30,
    US_PER_S = 1000 * 1000,
};

struct client {
    const char *path;
    unsigned timeout_s;
    int64_t deadline_us;
    int fd;
};

static int64_t now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * US_PER_S + now.tv_nsec / 1000;
}

/* Gives the next call the time that is left. Unlike poll, this can wait out a full backlog. */
static int limit_wait(const struct client *client, int option)
{
    int64_t left_us = client->deadline_us - now_us();
    struct timeval left = {(time_t)(left_us / US_PER_S), (suseconds_t)(left_us % US_PER_S)};

    if (left_us <= 0) {
        errno = EAGAIN;
        return -1;
    }
    return setsockopt(client->fd, SOL_SOCKET, option, &left, sizeof left);
}

static int explain(const struct client *client, int error)
{
    const char *path = client->path;
    struct stat file;

    switch (error) {
    case ENOENT:
        return print_failure("%s does not exist; start arknetd, or name its control socket with -s",
                             path);
    case EACCES:
    case EPERM:
        return print_failure("no permission to use %s; run as root or as a member of the daemon's "
                             "group, normally arknetd",
                             path);
    case ECONNREFUSED:
        if (stat(path, &file) == 0 && !S_ISSOCK(file.st_mode))
            return print_failure("%s is not a socket; name arknetd's control socket with -s", path);
        return print_failure("nothing listens on %s; arknetd is not running, and will replace this "
                             "stale socket when it starts",
                             path);
    case EAGAIN:
        return print_failure("arknetd did not answer on %s within %u s; it may be stopped or "
                             "overloaded, and may still carry out the command",
                             path, client->timeout_s);
    case EPIPE:
    case ECONNRESET:
        return print_failure("the connection to %s ended before the reply was complete; arknetd "
                             "may have exited, or have too many control clients",
                             path);
    default:
        return print_failure("cannot use %s: %s", path, strerror(error));
    }
}

static int open_connection(struct client *client)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(client->path);

    if (length == 0 || length >= sizeof address.sun_path)
        return print_misuse("the socket's path has %zu bytes; give one of 1 to %zu", length,
                            sizeof address.sun_path - 1);
    memcpy(address.sun_path, client->path, length);

    client->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (client->fd < 0)
        return explain(client, errno);
    /* With a time-out set, suspending and resuming the process interrupts a call. */
    while (limit_wait(client, SO_SNDTIMEO) < 0 ||
           connect(client->fd, (struct sockaddr *)&address, sizeof address) < 0) {
        if (errno != EINTR)
            return explain(client, errno);
    }
    return 0;
}

static int receive(const struct client *client, char *data, size_t size)
{
    while (size > 0) {
        ssize_t got = limit_wait(client, SO_RCVTIMEO) < 0 ? -1 : recv(client->fd, data, size, 0);

        if (got > 0) {
            data += got;
            size -= (size_t)got;
        } else if (got == 0 || errno != EINTR) {
            return explain(client, got == 0 ? ECONNRESET : errno);
        }
    }
    return 0;
}

/* `length` is that of the frames so far, and grows by this one's. */
static int receive_header(const struct client *client, bool *ok, bool *more, size_t *length)
{
    char header[HEADER_BYTES] = "";

    for (size_t i = 0; i < sizeof header - 1 && !strchr(header, '\n'); i++) {
        int status = receive(client, &header[i], 1);
        if (status)
            return status;
    }

    char *rest = header;
    const char *verdict = strsep(&rest, " ");
    *ok = strcmp(verdict, "ok") == 0;
    *more = strcmp(verdict, "more") == 0;
    if ((!*ok && !*more && strcmp(verdict, "error") != 0) || !rest ||
        !isdigit((unsigned char)*rest))
        return print_malformed("it starts with neither \"ok LENGTH\" nor \"error LENGTH\"");
    size_t added = strtoul(rest, &rest, 10);
    if (*rest != '\n' || added > BODY_BYTES - *length)
        return print_malformed("its length is not a number up to 1 GiB");
    *length += added;
    return 0;
}

static int print_refusal(char *reason)
{
    if (!*reason)
        return print_failure("arknetd refused, and gave no reason");
    fputs("arknetctl: ", stderr);
    print_lines(stderr, reason);
    return EXIT_FAILURE;
}

static int receive_frame(const struct client *client, bool *ok, bool *more, char **text,
                         size_t *length)
{
    size_t start = *length;
    int status = receive_header(client, ok, more, length);
    if (status)
        return status;

    char *longer = realloc(*text, *length + 1);
    if (!longer)
        return print_out_of_memory();
    *text = longer;
    longer[*length] = '\0';
    return receive(client, longer + start, *length - start);
}

static int receive_reply(const struct client *client, char **body)
{
    bool ok = false;
    char *text = calloc(1, 1);
    size_t start = 0; /* of the last frame, which alone has the reason for an error */
    size_t length = 0;
    int status = 0;

    if (!text)
        return print_out_of_memory();
    for (bool more = true; more && status == 0;) {
        start = length;
        status = receive_frame(client, &ok, &more, &text, &length);
    }
    if (status == 0 && strlen(text) < length)
        status = print_malformed("it holds a NUL byte");
    if (status == 0 && !ok)
        status = print_refusal(text + start);
    if (status == 0)
        *body = text;
    else
        free(text);
    return status;
}

int client_ask(const char *path, unsigned timeout_s, const json_t *request, char **body)
{
    struct client client = {path, timeout_s, now_us() + (int64_t)timeout_s * US_PER_S, -1};
    char line[CONTROL_REQUEST_BYTES];
    size_t length = json_dumpb(request, line, sizeof line, JSON_COMPACT);

    if (length == 0)
        return print_out_of_memory();
    if (length >= sizeof line)
        return print_misuse("the arguments are too long; a request may have %d bytes",
                            CONTROL_REQUEST_BYTES);
    line[length++] = '\n';

    int status = open_connection(&client);
    /* The empty buffer of a new socket takes a whole request. */
    if (status == 0 && send(client.fd, line, length, MSG_NOSIGNAL) < 0)
        status = explain(&client, errno);
    if (status == 0)
        status = receive_reply(&client, body);
    if (client.fd >= 0)
        close(client.fd);
    return status;
}
