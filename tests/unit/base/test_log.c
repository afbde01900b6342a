#include "support.h"
#include "unit.h"

#include "base/log.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FLOOD_LINES = 8000, /* of a kilobyte each: more than the pipe and the queue hold */
    WRITERS = 4,
    LINES_EACH = 2000,
};

static int real_stderr;
static int pipe_out;
static char output[FLOOD_LINES * 1100];

/* Makes stderr a pipe that nobody reads yet. */
static void capture(void)
{
    int ends[2];

    ck_assert_int_eq(pipe(ends), 0);
    real_stderr = dup(STDERR_FILENO);
    ck_assert_int_ge(dup2(ends[1], STDERR_FILENO), 0);
    close(ends[1]);
    pipe_out = ends[0];
}

static void restore(void)
{
    ck_assert_int_ge(dup2(real_stderr, STDERR_FILENO), 0);
}

static void *read_output(void *unused)
{
    size_t size = 0;
    ssize_t got;

    while ((got = read(pipe_out, output + size, sizeof output - 1 - size)) > 0)
        size += (size_t)got;
    return unused;
}

static void assert_output(const char *expected)
{
    restore();
    read_output(NULL);
    ck_assert_str_eq(output, expected);
}

static void log_each_level(void)
{
    log_line(LOG_LEVEL_ERROR, "e");
    log_line(LOG_LEVEL_WARNING, "w");
    log_line(LOG_LEVEL_INFO, "i");
    log_line(LOG_LEVEL_DEBUG, "d");
}

START_TEST(the_default_level_is_info)
{
    capture();
    log_each_level();
    assert_output("arknetd: error: e\narknetd: warning: w\narknetd: i\n");
}

START_TEST(records_pass_every_level)
{
    capture();
    log_set_level(LOG_LEVEL_ERROR);
    log_each_level();
    LOG_LIMITED(LOG_LEVEL_WARNING, "limited");
    log_record("session", &(struct log_field){"id", LOG_FIELD_NUMBER, .number = 7}, 1);
    assert_output("arknetd: error: e\narknetd: session id=7\n");
}

START_TEST(the_journal_gets_priorities)
{
    struct stat status;
    char stream[48];

    capture();
    ck_assert_int_eq(fstat(STDERR_FILENO, &status), 0);
    snprintf(stream, sizeof stream, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    setenv("JOURNAL_STREAM", stream, 1);
    log_set_level(LOG_LEVEL_DEBUG);
    ck_assert_int_eq(log_start(), 0);
    log_each_level();
    log_stop();
    assert_output("<3>e\n<4>w\n<6>i\n<7>d\n");
}

START_TEST(a_journal_that_is_not_stderr_is_ignored)
{
    capture();
    setenv("JOURNAL_STREAM", "0:0", 1);
    ck_assert_int_eq(log_start(), 0);
    log_line(LOG_LEVEL_INFO, "queued");
    log_stop();
    log_line(LOG_LEVEL_INFO, "direct");
    assert_output("arknetd: queued\narknetd: direct\n");
}

START_TEST(arguments_cannot_forge_lines)
{
    capture();
    log_line(LOG_LEVEL_INFO, "%s", "one\n<3>two\x10 \xc3\xa9");
    restore();
    read_output(NULL);
    ck_assert_int_eq(strcasecmp(output, "arknetd: one\\x0a<3>two\\x10 \xc3\xa9\n"), 0);
}

START_TEST(a_long_line_is_cut_and_still_ends)
{
    capture();
    log_line(LOG_LEVEL_INFO, "%0*d", 3 * PIPE_BUF, 0);
    restore();
    read_output(NULL);
    ck_assert_uint_gt(strlen(output), 1000);
    ck_assert_uint_le(strlen(output), PIPE_BUF);
    ck_assert_str_eq(strchr(output, '\n'), "\n");
}

START_TEST(each_place_has_its_own_limit)
{
    capture();
    for (int i = 0; i < 100; i++)
        LOG_LIMITED(LOG_LEVEL_INFO, "%d", i);
    LOG_LIMITED(LOG_LEVEL_INFO, "other");
    assert_output("arknetd: 0\narknetd: 1\narknetd: 2\narknetd: 3\narknetd: 4\narknetd: other\n");
}

START_TEST(the_next_window_reports_what_was_suppressed)
{
    struct log_limit from_boot = {.window_start_s = 0, .written = 5, .suppressed = 3};

    capture();
    log_line_limited(&from_boot, LOG_LEVEL_INFO, "a");
    log_line_limited(&from_boot, LOG_LEVEL_INFO, "b");
    assert_output("arknetd: a (3 like it were not logged)\narknetd: b\n");
}

static void *write_numbers(void *name)
{
    for (unsigned i = 0; i < LINES_EACH; i++)
        log_line(LOG_LEVEL_INFO, "%c %u", *(char *)name, i);
    return NULL;
}

START_TEST(lines_from_many_threads_stay_whole_and_in_order)
{
    char names[WRITERS] = {'a', 'b', 'c', 'd'};
    pthread_t threads[WRITERS];
    unsigned next[WRITERS] = {0};

    capture();
    pthread_t reader = thread_start(read_output, NULL);
    ck_assert_int_eq(log_start(), 0);
    for (unsigned i = 0; i < WRITERS; i++)
        threads[i] = thread_start(write_numbers, &names[i]);
    for (unsigned i = 0; i < WRITERS; i++)
        thread_join(threads[i]);
    log_stop();
    restore();
    thread_join(reader);

    for (char *line = strtok(output, "\n"); line; line = strtok(NULL, "\n")) {
        char expected[32];
        unsigned writer = (unsigned)(line[strlen("arknetd: ")] - 'a') % WRITERS;
        snprintf(expected, sizeof expected, "arknetd: %c %u", names[writer], next[writer]++);
        ck_assert_str_eq(line, expected);
    }
    for (unsigned i = 0; i < WRITERS; i++)
        ck_assert_uint_eq(next[i], LINES_EACH);
}

static void start_and_flood(void)
{
    ck_assert_int_eq(log_start(), 0);
    for (unsigned i = 0; i < FLOOD_LINES; i++)
        log_line(LOG_LEVEL_INFO, "%01000u", i);
}

static void assert_a_flood_is_accounted_for(void)
{
    static const char warning[] = "arknetd: warning: ";
    unsigned long written = 0;
    unsigned long lost = 0;

    start_and_flood();
    pthread_t reader = thread_start(read_output, NULL);
    log_stop();
    restore();
    thread_join(reader);

    char *rest = output;
    for (char *end; (end = memchr(rest, '\n', 1100)); rest = end + 1) {
        if (memcmp(rest, warning, strlen(warning)) == 0)
            lost += strtoul(rest + strlen(warning), NULL, 10);
        else
            written += end - rest == 1009;
    }
    ck_assert_uint_gt(lost, 0);
    ck_assert_uint_eq(written + lost, FLOOD_LINES);
}

START_TEST(a_blocked_stderr_costs_lines_that_are_counted)
{
    capture();
    assert_a_flood_is_accounted_for();
}

START_TEST(a_non_blocking_stderr_is_waited_for)
{
    capture();
    ck_assert_int_eq(fcntl(STDERR_FILENO, F_SETFL, O_NONBLOCK), 0);
    assert_a_flood_is_accounted_for();
}

START_TEST(stop_gives_up_on_a_stderr_that_stays_blocked)
{
    capture();
    start_and_flood();
    log_stop();
    restore();
    read_output(NULL);
    ck_assert_uint_gt(strlen(output), 0);
    ck_assert_str_eq(strrchr(output, '\n'), "\n");
}

START_TEST(a_broken_stderr_is_survived)
{
    signal(SIGPIPE, SIG_IGN);
    capture();
    close(pipe_out);
    start_and_flood();
    log_stop();
    restore();

    capture();
    log_line(LOG_LEVEL_INFO, "mended");
    assert_output("arknetd: mended\n");
}

UNIT_SUITE(log, the_default_level_is_info, records_pass_every_level, the_journal_gets_priorities,
           a_journal_that_is_not_stderr_is_ignored, arguments_cannot_forge_lines,
           a_long_line_is_cut_and_still_ends, each_place_has_its_own_limit,
           the_next_window_reports_what_was_suppressed,
           lines_from_many_threads_stay_whole_and_in_order,
           a_blocked_stderr_costs_lines_that_are_counted, a_non_blocking_stderr_is_waited_for,
           stop_gives_up_on_a_stderr_that_stays_blocked, a_broken_stderr_is_survived);
