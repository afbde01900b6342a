#include "ctl/print.h"

#include "base/text.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

void print_escaped(FILE *out, const char *text)
{
    char escaped[4 * PATH_MAX];

    text_escape(escaped, sizeof escaped, text);
    fputs(escaped, out);
}

void print_lines(FILE *out, char *text)
{
    while (text && *text) {
        print_escaped(out, strsep(&text, "\n"));
        fputc('\n', out);
    }
}

static void print_message(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0)));

static void print_message(const char *format, va_list arguments)
{
    char message[1024];

    vsnprintf(message, sizeof message, format, arguments);
    fputs("arknetctl: ", stderr);
    print_escaped(stderr, message);
    fputc('\n', stderr);
}

int print_failure(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    return EXIT_FAILURE;
}

int print_misuse(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    fputs("Try 'arknetctl --help'.\n", stderr);
    return EXIT_USAGE;
}

int print_out_of_memory(void)
{
    return print_failure("out of memory");
}

int print_malformed(const char *detail)
{
    return print_failure("the reply is malformed (%s); check that the socket is the control socket "
                         "of an arknetd of version " PACKAGE_VERSION,
                         detail);
}
