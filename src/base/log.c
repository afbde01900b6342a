#include "base/log.h"

#include "base/log_json.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 2048,
    LINE_BYTES = PIPE_BUF, /* JSON takes more room than text */
    QUEUE_BYTES = 2 << 20, /* a line for each of 10,000 sessions that end at once */
    LIMIT_LINES = 5,
    LIMIT_WINDOW_S = 10,
};

const char *const log_level_names[] = {"error", "warning", "info", "debug", NULL};

static const struct {
    const char *label;
    int priority;
} levels[] = {
    [LOG_LEVEL_ERROR] = {"error: ", LOG_ERR},
    [LOG_LEVEL_WARNING] = {"warning: ", LOG_WARNING},
    [LOG_LEVEL_INFO] = {"", LOG_INFO},
    [LOG_LEVEL_DEBUG] = {"debug: ", LOG_DEBUG},
};

static atomic_int threshold = LOG_LEVEL_INFO;
static atomic_int line_format = LOG_FORMAT_TEXT;
static const char *program = "arknetd";
static bool to_journal;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_t writer;
static bool running;
static char queue[QUEUE_BYTES];
static size_t queue_start;
static size_t queue_size;
static uint64_t lost_lines;
static atomic_uint writes; /* shows log_stop that the writer still moves */

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char identity[48];

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    return strcmp(stream, identity) == 0;
}

static size_t compose_field(char *out, size_t size, const struct log_field *field)
{
    char quoted[TEXT_BYTES / 2];
    char text[TEXT_BYTES] = "";

    if (field->type == LOG_FIELD_NUMBER)
        snprintf(text, sizeof text, " %s=%" PRIu64, field->name, field->number);
    else if (field->type == LOG_FIELD_WORD)
        snprintf(text, sizeof text, " %s=%s", field->name, field->text ? field->text : "-");
    else if (field->text)
        snprintf(text, sizeof text, " %s=\"%s\"", field->name,
                 text_quote(quoted, sizeof quoted, field->text));
    return text_escape(out, size, text);
}

static size_t compose(char line[LINE_BYTES], enum log_level level, const char *message,
                      const struct log_field *fields, size_t field_count)
{
    size_t size = to_journal ? (size_t)sprintf(line, "<%d>", levels[level].priority) : 0;

    if (line_format == LOG_FORMAT_JSON) {
        size += log_json_compose(line + size, LINE_BYTES - size - 1, level, message, fields,
                                 field_count);
    } else {
        if (!to_journal)
            size = (size_t)sprintf(line, "%s: %s", program, levels[level].label);
        size += text_escape(line + size, TEXT_BYTES - size, message);
        for (size_t i = 0; i < field_count; i++)
            size += compose_field(line + size, TEXT_BYTES - size, &fields[i]);
    }
    line[size] = '\n';
    return size + 1;
}

/* Waits for as long as stderr takes. What a broken stderr refuses is gone. */
static void write_out(const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t written = write(STDERR_FILENO, bytes, size);
        if (written >= 0) {
            bytes += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return;
        }
    }
}

static void enqueue(const char *line, size_t size)
{
    if (size > QUEUE_BYTES - queue_size) {
        lost_lines++;
        return;
    }
    for (size_t i = 0; i < size; i++)
        queue[(queue_start + queue_size + i) % QUEUE_BYTES] = line[i];
    queue_size += size;
}

/* Takes whole lines, few enough for one atomic write to a pipe. */
static size_t dequeue(char chunk[PIPE_BUF])
{
    size_t size = 0;

    for (size_t i = 0; i < queue_size && i < PIPE_BUF; i++) {
        chunk[i] = queue[(queue_start + i) % QUEUE_BYTES];
        if (chunk[i] == '\n')
            size = i + 1;
    }
    queue_size -= size;
    /* Starting over keeps the pages of a quiet queue untouched. */
    queue_start = queue_size > 0 ? (queue_start + size) % QUEUE_BYTES : 0;
    return size;
}

static size_t take_loss_report(char line[LINE_BYTES])
{
    char text[96];

    snprintf(text, sizeof text, "%" PRIu64 " log lines were lost while stderr was blocked",
             lost_lines);
    lost_lines = 0;
    return compose(line, LOG_LEVEL_WARNING, text, NULL, 0);
}

static void *run_writer(void *unused)
{
    static char chunk[PIPE_BUF];

    (void)unused;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    pthread_mutex_lock(&lock);
    while (running || queue_size > 0 || lost_lines > 0) {
        if (queue_size == 0 && lost_lines == 0) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        size_t size = queue_size > 0 ? dequeue(chunk) : take_loss_report(chunk);
        pthread_mutex_unlock(&lock);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
        write_out(chunk, size);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        writes++;
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

int log_start(void)
{
    to_journal = stderr_is_journal();
    running = true;
    int error = pthread_create(&writer, NULL, run_writer, NULL);
    if (error) {
        running = false;
        return -error;
    }
    pthread_setname_np(writer, "arknetd-log");
    return 0;
}

void log_stop(void)
{
    pthread_mutex_lock(&lock);
    running = false;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);

    unsigned writes_before;
    do {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        writes_before = writes;
        if (pthread_timedjoin_np(writer, NULL, &deadline) == 0)
            return;
    } while (writes != writes_before);
    pthread_cancel(writer);
    pthread_join(writer, NULL);
}

void log_set_program(const char *name)
{
    program = name;
}

void log_set_level(enum log_level level)
{
    threshold = (int)level;
}

void log_set_format(enum log_format format)
{
    line_format = (int)format;
}

static void submit(enum log_level level, const char *message, const struct log_field *fields,
                   size_t field_count)
{
    char line[LINE_BYTES];
    size_t size = compose(line, level, message, fields, field_count);

    pthread_mutex_lock(&lock);
    bool queued = running;
    if (queued) {
        enqueue(line, size);
        pthread_cond_signal(&changed);
    }
    pthread_mutex_unlock(&lock);
    if (!queued)
        write_out(line, size);
}

__attribute__((format(printf, 3, 0))) static void emit(enum log_level level, unsigned suppressed,
                                                       const char *format, va_list arguments)
{
    char text[TEXT_BYTES];

    int length = vsnprintf(text, sizeof text, format, arguments);
    if (suppressed > 0 && length >= 0 && length < TEXT_BYTES)
        snprintf(text + length, sizeof text - (size_t)length, " (%u like it were not logged)",
                 suppressed);
    submit(level, text, NULL, 0);
}

void log_line(enum log_level level, const char *format, ...)
{
    va_list arguments;

    if ((int)level > threshold)
        return;
    va_start(arguments, format);
    emit(level, 0, format, arguments);
    va_end(arguments);
}

void log_lines(enum log_level level, const char *lines)
{
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1)
        log_line(level, "%.*s", (int)(end - lines), lines);
}

void log_record(const char *message, const struct log_field *fields, size_t field_count)
{
    submit(LOG_LEVEL_INFO, message, fields, field_count);
}

static bool limit_admit(struct log_limit *limit, unsigned *suppressed)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    pthread_mutex_lock(&lock);
    if (limit->written == 0 || (uint64_t)now.tv_sec > limit->window_start_s + LIMIT_WINDOW_S) {
        limit->window_start_s = (uint64_t)now.tv_sec;
        limit->written = 0;
    }
    bool admitted = limit->written < LIMIT_LINES;
    if (admitted) {
        limit->written++;
        *suppressed = limit->suppressed;
        limit->suppressed = 0;
    } else {
        limit->suppressed++;
    }
    pthread_mutex_unlock(&lock);
    return admitted;
}

void log_line_limited(struct log_limit *limit, enum log_level level, const char *format, ...)
{
    va_list arguments;
    unsigned suppressed;

    if ((int)level > threshold || !limit_admit(limit, &suppressed))
        return;
    va_start(arguments, format);
    emit(level, suppressed, format, arguments);
    va_end(arguments);
}
