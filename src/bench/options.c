#include "bench/options.h"

#include "base/log.h"
#include "base/macros.h"
#include "bench/tls.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define SECOND_NS 1000000000ULL

enum {
    DATAGRAM_MIN = 8,
    DATAGRAM_MAX = 65507,
    IN_FLIGHT_MAX = 4000000,
};

enum {
    OPTION_SLICE = 256,
    OPTION_TIMEOUT,
    OPTION_INTERVAL,
    OPTION_DONT_FRAGMENT,
    OPTION_SEGMENT,
    OPTION_TLS,
    OPTION_HELLO,
    OPTION_ECHO,
    OPTION_JSON
};

const char *const mode_names[] = {"tcp", "udp", "bulk", "connect", "idle"};

static const struct {
    uint64_t connections;
    uint64_t size;
    uint64_t depth;
    uint64_t timeout_s;
} defaults[MODE_COUNT] = {
    [MODE_TCP] = {100, 64, 1, 5},     [MODE_UDP] = {100, 64, 1, 1},
    [MODE_BULK] = {4, 1 << 20, 4, 5}, [MODE_CONNECT] = {32, 64, 1, 5},
    [MODE_IDLE] = {1000, 64, 1, 5},
};

static const struct option long_options[] = {
    {"connections", required_argument, NULL, 'c'},
    {"size", required_argument, NULL, 's'},
    {"depth", required_argument, NULL, 'd'},
    {"count", required_argument, NULL, 'n'},
    {"duration", required_argument, NULL, 't'},
    {"rate", required_argument, NULL, 'r'},
    {"slice", required_argument, NULL, OPTION_SLICE},
    {"timeout", required_argument, NULL, OPTION_TIMEOUT},
    {"interval", required_argument, NULL, OPTION_INTERVAL},
    {"dont-fragment", no_argument, NULL, OPTION_DONT_FRAGMENT},
    {"segment", no_argument, NULL, OPTION_SEGMENT},
    {"tls", no_argument, NULL, OPTION_TLS},
    {"hello", required_argument, NULL, OPTION_HELLO},
    {"echo", required_argument, NULL, OPTION_ECHO},
    {"json", no_argument, NULL, OPTION_JSON},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {0},
};

static const char help[] =
    "Usage: arknet-bench MODE ADDR... [OPTION...]\n"
    "\n"
    "Load an echo service and check every byte that returns. Several addresses take\n"
    "turns, so that their results can be compared.\n"
    "\n"
    "  tcp, udp   round trips          connect   a new connection for each message\n"
    "  bulk       large TCP streams    idle      hold connections, then check them\n"
    "\n"
    "  -c, --connections N  connections, or UDP flows\n"
    "  -s, --size BYTES     of a message; K and M multiply by 1024\n"
    "  -d, --depth N        messages in flight on each connection\n"
    "  -n, --count N        stop after N messages\n"
    "  -t, --duration TIME  stop after TIME, such as 500ms or 30s; the default is 5s\n"
    "  -r, --rate N         send N messages a second, without waiting for replies\n"
    "      --timeout TIME   give up on a reply after TIME\n"
    "      --slice TIME     the length of a turn; the default is 25ms\n"
    "      --interval TIME  print a line of results for every TIME\n"
    "      --dont-fragment  fail if a datagram is too large for the path\n"
    "      --segment        send datagrams in bursts, with UDP_SEGMENT and UDP_GRO\n"
    "      --tls            speak TLS 1.3, without verifying the certificate\n"
    "      --hello NAME     in connect, send a ClientHello for NAME as the message\n"
    "      --echo ADDR      also echo at ADDR, as the upstream of a forwarder\n"
    "      --json           print the results as JSON\n"
    "  -h, --help           show this help\n"
    "  -V, --version        show the version\n";

/* Is false, so that a check can end in it. */
#define REFUSE(...) (log_line(LOG_LEVEL_ERROR, __VA_ARGS__), false)

struct unit {
    const char *suffix;
    uint64_t factor;
};

static const struct unit plain[] = {{"", 1}, {0}};
static const struct unit bytes[] = {{"", 1}, {"k", 1 << 10}, {"m", 1 << 20}, {0}};
static const struct unit times[] = {
    {"", SECOND_NS},       {"ms", SECOND_NS / 1000}, {"s", SECOND_NS},
    {"m", 60 * SECOND_NS}, {"h", 3600 * SECOND_NS},  {0},
};

static bool read_number(const char *name, const struct unit *units, uint64_t max, uint64_t *value)
{
    double min = units == times ? 1e6 : 1;
    char *end;
    double number = strtod(optarg, &end);
    bool numeric = end > optarg && end == optarg + strspn(optarg, "0123456789.");

    for (const struct unit *unit = units; numeric && unit->suffix; unit++) {
        double scaled = number * (double)unit->factor;
        if (strcasecmp(end, unit->suffix) == 0 && scaled >= min && scaled <= (double)max &&
            (units == times || scaled == (double)(uint64_t)scaled)) {
            *value = (uint64_t)scaled;
            return true;
        }
    }
    if (units == times)
        return REFUSE("--%s \"%.100s\": give a time such as 500ms, 30s or 5m, from 1ms to 24h",
                      name, optarg);
    return REFUSE("--%s \"%.100s\": give a whole number from 1 to %" PRIu64, name, optarg, max);
}

static bool read_echo(struct options *options)
{
    const char *why = strerror(ENOMEM);
    struct address address;

    if (address_parse(optarg, &address, &why) < 0)
        return REFUSE("--echo \"%.100s\": %s", optarg, why);
    address_clear(&address);
    options->echo = optarg;
    return true;
}

static bool read_option(int option, const char *word, struct options *options)
{
    const uint64_t day_ns = 86400 * SECOND_NS;

    switch (option) {
    case 'c':
        return read_number("connections", plain, 1000000, &options->connections);
    case 's':
        return read_number("size", bytes, 1 << 30, &options->size);
    case 'd':
        return read_number("depth", plain, 1024, &options->depth);
    case 'n':
        return read_number("count", plain, 1000000000000, &options->count);
    case 't':
        return read_number("duration", times, day_ns, &options->duration_ns);
    case 'r':
        return read_number("rate", plain, 10000000, &options->rate);
    case OPTION_SLICE:
        return read_number("slice", times, day_ns, &options->slice_ns);
    case OPTION_TIMEOUT:
        return read_number("timeout", times, day_ns, &options->timeout_ns);
    case OPTION_INTERVAL:
        return read_number("interval", times, day_ns, &options->interval_ns);
    case OPTION_DONT_FRAGMENT:
        options->dont_fragment = true;
        return true;
    case OPTION_SEGMENT:
        options->segment = true;
        return true;
    case OPTION_TLS:
        options->tls = true;
        return true;
    case OPTION_HELLO:
        options->hello_size = bench_tls_hello(optarg, options->hello, sizeof options->hello);
        return options->hello_size > 0 || REFUSE("--hello needs a server name of 1 to 255 bytes");
    case OPTION_ECHO:
        return read_echo(options);
    case OPTION_JSON:
        options->json = true;
        return true;
    case ':':
        return REFUSE("%.100s needs a value", word);
    default:
        return REFUSE("unknown option \"%.100s\"; try --help", word);
    }
}

static bool resolve(struct address *address)
{
    struct addrinfo *found;
    int error = getaddrinfo(address->name, NULL, NULL, &found);

    if (error)
        return REFUSE("cannot resolve \"%s\": %s", address->name, gai_strerror(error));
    memcpy(&address->ip, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    address->kind = ADDRESS_IP;
    return true;
}

static bool read_word(const char *word, struct options *options)
{
    const char *why = strerror(ENOMEM);

    if (options->mode == MODE_COUNT) {
        for (options->mode = 0; options->mode < MODE_COUNT; options->mode++)
            if (strcasecmp(word, mode_names[options->mode]) == 0)
                return true;
        return REFUSE("unknown mode \"%.100s\"; choose tcp, udp, bulk, connect or idle", word);
    }
    if (options->target_count == TARGETS_MAX)
        return REFUSE("too many addresses; give at most %d", TARGETS_MAX);

    struct address *address = &options->targets[options->target_count++];
    if (address_parse(word, address, &why) < 0)
        return REFUSE("\"%.100s\": %s", word, why);
    if (address->kind == ADDRESS_ANY || address->kind == ADDRESS_SYSTEMD ||
        (address->kind == ADDRESS_UNIX && options->mode == MODE_UDP))
        return REFUSE("\"%.100s\" cannot be reached in this mode; give HOST:PORT", word);
    return address->kind != ADDRESS_NAME || resolve(address);
}

static void fill(uint64_t *value, uint64_t fallback)
{
    if (*value == 0)
        *value = fallback;
}

/*
 * At a fixed rate a message may be sent a time-out late, and may then take a time-out to return.
 * Places that are never used take no memory.
 */
static uint64_t count_places(const struct options *options)
{
    if (options->rate == 0 || options->mode == MODE_CONNECT)
        return options->depth;

    double in_flight = 2 * (double)options->rate * (double)options->timeout_ns / SECOND_NS;
    uint64_t total = MIN((uint64_t)MIN(in_flight, IN_FLIGHT_MAX), options->count);
    return MAX(total / options->connections + 2, options->depth);
}

static bool complete(struct options *options)
{
    enum mode mode = options->mode;

    if (options->target_count == 0)
        return REFUSE("give a mode and an address, as in: arknet-bench tcp 127.0.0.1:7007");
    if (mode == MODE_IDLE && (options->count || options->rate))
        return REFUSE("idle connections send nothing; remove --count and --rate");
    if ((mode == MODE_IDLE || mode == MODE_CONNECT) && options->depth > 1)
        return REFUSE("%s has one message a connection; remove --depth", mode_names[mode]);
    if (options->segment && (mode != MODE_UDP || options->rate))
        return REFUSE("--segment is for udp, without --rate");
    if (options->dont_fragment && mode != MODE_UDP)
        return REFUSE("--dont-fragment is for udp; TCP finds the path's MTU by itself");
    if (options->interval_ns && mode == MODE_IDLE)
        return REFUSE("idle connections send nothing; remove --interval");
    if (options->tls && mode == MODE_UDP)
        return REFUSE("--tls is for streams, not for udp");
    if (options->hello_size > 0 && (mode != MODE_CONNECT || options->tls || options->size))
        return REFUSE(
            "--hello is the whole message of connect; use that mode, without --tls or -s");

    fill(&options->connections, defaults[mode].connections);
    fill(&options->size, options->hello_size > 0 ? options->hello_size : defaults[mode].size);
    fill(&options->depth, defaults[mode].depth);
    fill(&options->timeout_ns, defaults[mode].timeout_s * SECOND_NS);
    fill(&options->duration_ns, options->count ? UINT64_MAX : 5 * SECOND_NS);
    fill(&options->count, UINT64_MAX);
    fill(&options->slice_ns, options->target_count > 1 ? SECOND_NS / 40 : UINT64_MAX);
    if (mode == MODE_UDP && (options->size < DATAGRAM_MIN || options->size > DATAGRAM_MAX))
        return REFUSE("--size: a numbered datagram has %d to %d bytes", DATAGRAM_MIN, DATAGRAM_MAX);
    if (options->connections * options->depth > IN_FLIGHT_MAX)
        return REFUSE("--connections times --depth must be at most %d", IN_FLIGHT_MAX);
    options->places = count_places(options);
    return true;
}

int options_parse(int argc, char **argv, struct options *options)
{
    *options = (struct options){.mode = MODE_COUNT};
    for (;;) {
        /* The - keeps argv in order, so this is the word that the next option comes from. */
        const char *word = argv[optind];
        int option = getopt_long(argc, argv, "-:c:s:d:n:t:r:hV", long_options, NULL);

        if (option == -1)
            break;
        if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? help : "arknet-bench " PACKAGE_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        }
        if (!(option == 1 ? read_word(optarg, options) : read_option(option, word, options)))
            return EXIT_USAGE;
    }
    while (optind < argc)
        if (!read_word(argv[optind++], options))
            return EXIT_USAGE;
    return complete(options) ? -1 : EXIT_USAGE;
}

void options_clear(struct options *options)
{
    for (unsigned i = 0; i < options->target_count; i++)
        address_clear(&options->targets[i]);
}
