#include "base/text.h"
#include "daemon/daemon.h"
#include "daemon/options.h"
#include "upgrade/new_process.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

/* For a daemon that will not start. */
static void print_errors(const char *lines, enum log_format format)
{
    if (format == LOG_FORMAT_TEXT) {
        fputs(lines, stderr);
        return;
    }
    log_set_format(format);
    bool logging = log_start() == 0;
    log_lines(LOG_LEVEL_ERROR, lines);
    if (logging)
        log_stop();
}

static int out_of_memory(enum log_format format)
{
    if (new_process_is_expected())
        new_process_refuse("the new process is out of memory\n", EXIT_FAILURE);
    print_errors("arknetd: out of memory\n", format);
    return EXIT_FAILURE;
}

static int finish_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    perror("arknetd: cannot write to standard output");
    return EXIT_FAILURE;
}

static void print_warnings(const char *lines)
{
    while (lines && *lines) {
        int length = (int)strcspn(lines, "\n");

        fprintf(stderr, "warning: %.*s\n", length, lines);
        lines += length + 1;
    }
}

static int print_verdict(const char *path, size_t endpoint_count)
{
    char escaped[PATH_MAX];

    text_escape(escaped, sizeof escaped, path ? path : "command line");
    printf("%s: OK, %zu endpoint%s\n", escaped, endpoint_count, endpoint_count == 1 ? "" : "s");
    return finish_output();
}

static int act(const struct options *options, char **argv)
{
    struct config *config;
    char *errors;
    enum log_format format = LOG_FORMAT_TEXT;

    if (options->action == OPTIONS_HELP) {
        options_print_help();
        return finish_output();
    }
    if (options->action == OPTIONS_VERSION) {
        puts("arknetd " PACKAGE_VERSION);
        return finish_output();
    }

    int error = options->path ? config_load(options->path, &config, &errors, &format)
                              : config_from_arguments(&options->arguments, &config, &errors);
    if (options->action != OPTIONS_RUN)
        format = LOG_FORMAT_TEXT;
    if (error == -ENOMEM)
        return out_of_memory(format);
    if (error && new_process_is_expected())
        new_process_refuse(errors, EX_CONFIG);
    if (error) {
        print_errors(errors, format);
        free(errors);
        return options->path ? EX_CONFIG : EXIT_USAGE;
    }
    if (options->action == OPTIONS_RUN)
        return daemon_run(config, options->path, argv);

    print_warnings(config->warnings);
    int status = print_verdict(options->path, config->endpoint_count);
    config_free(config);
    return status;
}

/* Otherwise a socket could become the log, and libuv aborts when it has to close one of these. */
static void fill_standard_descriptors(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    struct options options;

    fill_standard_descriptors();
    int error = options_parse(argc, argv, &options);
    int status = EXIT_USAGE;

    if (error == 0)
        status = act(&options, argv);
    else if (error == -ENOMEM)
        status = out_of_memory(LOG_FORMAT_TEXT);
    options_clear(&options);
    return status;
}
