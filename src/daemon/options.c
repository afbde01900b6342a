#include "daemon/options.h"

#include "base/text.h"

#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_PATH SYSCONFDIR "/arknetd/arknetd.conf"

enum {
    OPTION_LISTEN = 256,
    OPTION_ECHO,
    OPTION_FORWARD,
    OPTION_UDP,
    OPTION_METRICS
};

static const struct option long_options[] = {
    {"config", required_argument, NULL, 'c'},
    {"check", no_argument, NULL, 't'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {"listen", required_argument, NULL, OPTION_LISTEN},
    {"echo", no_argument, NULL, OPTION_ECHO},
    {"forward", required_argument, NULL, OPTION_FORWARD},
    {"udp", no_argument, NULL, OPTION_UDP},
    {"metrics", required_argument, NULL, OPTION_METRICS},
    {0},
};

void options_print_help(void)
{
    fputs("Usage: arknetd [-t] [-c FILE]\n"
          "       arknetd [-t] --listen ADDR (--echo | --forward ADDR ...) [--udp]\n"
          "               [--metrics ADDR]\n"
          "\n"
          "Echo or forward TCP and UDP, in the foreground.\n"
          "\n"
          "  -c, --config FILE   read FILE; the default is " DEFAULT_PATH "\n"
          "  -t, --check         report every problem and exit; binds nothing\n"
          "      --listen ADDR   serve one endpoint, with no file\n"
          "      --echo          send back what arrives\n"
          "      --forward ADDR  pass what arrives to ADDR; several take turns\n"
          "      --udp           serve UDP instead of TCP\n"
          "      --metrics ADDR  serve the status page, /metrics and /healthz at ADDR\n"
          "  -h, --help          show this help\n"
          "  -V, --version       show the version\n"
          "\n"
          "ADDR is 127.0.0.1:80, [::1]:80, a range such as 127.0.0.1:27000-27015, or\n"
          "unix:/path. --listen also takes '*:80' for every address of both families,\n"
          "and --forward a host name, as in db.example:5432.\n"
          "\n"
          "SIGHUP reloads the file, and SIGUSR2 upgrades to the installed program.\n"
          "SIGTERM and SIGINT stop arknetd in order. It exits with 0 after that, 1 when it\n"
          "cannot run, 2 for a wrong command line and 78 for a bad configuration file.\n"
          "See arknetd(8), arknetd.conf(5) and arknetctl(8).\n",
          stdout);
}

static int refuse(const char *format, ...) PRINTF_LIKE(1);

static int refuse(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *line = text_vline(format, arguments);
    va_end(arguments);
    if (!line)
        return -ENOMEM;
    fprintf(stderr, "arknetd: %sTry 'arknetd --help'.\n", line);
    free(line);
    return -EINVAL;
}

static int check_form(struct options *options, bool echo)
{
    const struct config_arguments *arguments = &options->arguments;
    bool forward = arguments->forward_count > 0;

    if (!arguments->listen) {
        if (echo || forward || arguments->udp)
            return refuse("--echo, --forward and --udp describe an endpoint; add --listen ADDR");
        if (arguments->metrics)
            return refuse("--metrics goes with --listen; in a file, set the key metrics");
        if (!options->path)
            options->path = DEFAULT_PATH;
        return *options->path ? 0 : refuse("the file name after -c is empty; give a path");
    }
    if (options->path)
        return refuse("--listen takes the place of a file; give either -c or --listen");
    if (echo == forward)
        return refuse("--listen needs one action; give either --echo or --forward ADDR");
    return 0;
}

int options_parse(int argc, char **argv, struct options *options)
{
    struct config_arguments *arguments = &options->arguments;
    bool echo = false;

    *options = (struct options){.arguments.forward = calloc((size_t)argc + 1, sizeof(char *))};
    if (!arguments->forward)
        return -ENOMEM;

    for (;;) {
        /* The + keeps argv in order, so this is the word that the next option comes from. */
        const char *word = argv[optind];

        switch (getopt_long(argc, argv, "+:c:thV", long_options, NULL)) {
        case -1:
            if (optind < argc)
                return refuse("unexpected argument \"%.200s\"; put -c before a file, and --listen "
                              "or --forward before an address",
                              argv[optind]);
            return check_form(options, echo);
        case 'c':
            if (options->path)
                return refuse("-c is given twice; name one file, and include others from it");
            options->path = optarg;
            break;
        case 't':
            options->action = OPTIONS_CHECK;
            break;
        case 'h':
            options->action = OPTIONS_HELP;
            return 0;
        case 'V':
            options->action = OPTIONS_VERSION;
            return 0;
        case OPTION_LISTEN:
            if (arguments->listen)
                return refuse("--listen is given twice; use a file for several addresses");
            arguments->listen = optarg;
            break;
        case OPTION_ECHO:
            echo = true;
            break;
        case OPTION_FORWARD:
            arguments->forward[arguments->forward_count++] = optarg;
            break;
        case OPTION_UDP:
            arguments->udp = true;
            break;
        case OPTION_METRICS:
            if (arguments->metrics)
                return refuse("--metrics is given twice; give one address");
            arguments->metrics = optarg;
            break;
        case ':':
            return refuse("%.200s needs a value", word);
        default:
            return refuse("unknown option \"%.200s\"", word);
        }
    }
}

void options_clear(struct options *options)
{
    free(options->arguments.forward);
    *options = (struct options){0};
}
