/*
 * An input is a configuration file, and after a form feed the list file "list". The file system
 * holds nothing else, and the environment is a small fixed one.
 */
#include "fuzz.h"

#include "base/text.h"
#include "config/config.h"
#include "config/load/load.h"
#include "config/reader/schema.h"
#include "config/syntax/normalize.h"

#include <errno.h>
#include <glob.h>
#include <libconfig.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "/arknetd.conf"
#define LIST_NAME "/list"

/* libFuzzer needs the real files for its corpus. */
static bool confined;

/* A file in memory, and its path. */
static int list_fd;
static char *list_path;

WRAP(char *, getenv, const char *name)
{
    static char longest[BOUND_STRING_BYTES + 1];
    static char *const values[] = {"", "1", "127.0.0.1", "list", "\"; x = ${A}\n\xff", longest};

    if (!confined)
        return __real_getenv(name);
    memset(longest, 'x', BOUND_STRING_BYTES);
    size_t index = (size_t)(*name - 'A');
    return index < ARRAY_LENGTH(values) ? values[index] : NULL;
}

/* No file is opened unless this has found it. */
WRAP(int, stat64, const char *path, struct stat *status)
{
    if (!confined)
        return __real_stat64(path, status);
    if (strcmp(path, LIST_NAME) == 0)
        return __real_stat64(list_path, status);
    errno = ENOENT;
    return -1;
}

WRAP(int, open64, const char *path, int flags, mode_t mode)
{
    REQUIRE(!confined || strcmp(path, LIST_NAME) == 0);
    return __real_open64(confined ? list_path : path, flags, mode);
}

WRAP(char *, realpath, const char *path, char *resolved)
{
    REQUIRE(!resolved);
    errno = ENOENT;
    return strcmp(path, "/") == 0 ? strdup(path) : NULL;
}

WRAP(int, glob64, const char *pattern, int flags, int (*on_error)(const char *, int),
     glob_t *matches)
{
    (void)pattern, (void)flags, (void)on_error, (void)matches;
    return GLOB_NOMATCH;
}

/* OpenSSL would read the system's CAs by itself. */
WRAP(int, X509_STORE_set_default_paths, void *store)
{
    return store != NULL;
}

/* libconfig would open the file of an @include by itself, so none may pass the pre-pass. */
WRAP(int, config_read_string, config_t *tree, const char *text)
{
    for (const char *at = text; *at; at++) {
        REQUIRE(*at != '@');
        if (*at == '"')
            while (*++at != '"') {
                at += *at == '\\';
                REQUIRE(*at);
            }
    }
    return __real_config_read_string(tree, text);
}

static int parse(const char *text, size_t size, struct config **config, char **errors)
{
    confined = true;
    int error = config_parse(FILE_NAME, text, size, config, errors);
    confined = false;
    return error;
}

/* Makes sure that the confinement holds. The seeds come from run.sh. */
void fuzz_prepare(const char *program)
{
    struct config *config;
    char *errors;
    char *text;

    list_fd = memfd_create("list", MFD_CLOEXEC);
    REQUIRE(list_fd >= 0 && asprintf(&list_path, "/proc/self/fd/%d", list_fd) > 0);
    REQUIRE(asprintf(&text, "include = [\"%s\", \"%s*\"];", program, program) > 0);
    REQUIRE(parse(text, strlen(text), &config, &errors) == -EINVAL);
    REQUIRE(strstr(errors, strerror(ENOENT)) && strchr(errors, '\n')[1] == '\0');
    free(errors);
    free(text);
}

/* What the rest of the daemon takes for granted. */
static void check_endpoint(const struct endpoint_config *endpoint)
{
    REQUIRE(*endpoint->name && endpoint->listen_count > 0 && (endpoint->tcp || endpoint->udp));
    REQUIRE(endpoint->echo == (endpoint->route_count == 0));
    REQUIRE(config_route_for(endpoint, &(struct route_query){.server_name = "www.example.com"}) +
                1 <=
            endpoint->route_count);
    for (size_t i = 0; i < endpoint->route_count; i++) {
        const struct route_config *route = &endpoint->routes[i];

        REQUIRE(route->upstream_count > 0);
        for (size_t j = 0; j < route->upstream_count; j++) {
            enum address_kind kind = route->upstreams[j].address.kind;
            REQUIRE(route->upstreams[j].weight > 0 && kind != ADDRESS_ANY &&
                    kind != ADDRESS_SYSTEMD);
        }
        const struct check_config *check = &route->settings->check;
        const struct probe_config *probe = check_config_probe(check);
        if (check->interval_ms > 0 && check_config_is_udp(check, route->udp))
            REQUIRE(
                probe->kind == CONFIG_PROBE_DNS ||
                (probe->step_count > 0 && probe->steps->send.bytes && probe->steps->expect.bytes));
    }
}

static void check_config(const struct config *config)
{
    REQUIRE(config->endpoint_count > 0 && config->io.lanes > 0 && config->io.threads > 0);
    REQUIRE(!config->warnings || fuzz_lines_are_plain(config->warnings));
    for (size_t i = 0; i < config->endpoint_count; i++) {
        check_endpoint(config->endpoints[i]);
        REQUIRE(text_is_plain(config->endpoints[i]->name));
        for (size_t j = 0; j < i; j++)
            REQUIRE(strcmp(config->endpoints[i]->name, config->endpoints[j]->name) != 0);
    }
}

/* libconfig takes all that the pre-pass lets through, and a second pass changes nothing. */
static void check_normalize(const char *text, size_t size)
{
    struct errors errors = {0};
    char *clean = normalize_text(&errors, FILE_NAME, text, size);
    config_t tree;

    REQUIRE(!clean == (errors.count > 0));
    free(errors.text);
    if (!clean)
        return;
    config_init(&tree);
    REQUIRE(config_read_string(&tree, clean));
    config_destroy(&tree);

    char *again = normalize_text(&errors, FILE_NAME, clean, strlen(clean));
    REQUIRE(again && strcmp(again, clean) == 0);
    free(again);
    free(clean);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config *config;
    char *errors;
    const uint8_t *feed = memchr(data, '\f', size);
    size_t list_size = feed ? size - (size_t)(feed - data) - 1 : 0;

    size -= feed ? list_size + 1 : 0;
    REQUIRE(ftruncate(list_fd, 0) == 0);
    REQUIRE(!feed || pwrite(list_fd, feed + 1, list_size, 0) == (ssize_t)list_size);
    int error = parse((const char *)data, size, &config, &errors);

    if (error) {
        REQUIRE(error == -EINVAL && fuzz_lines_are_plain(errors));
        for (const char *line = errors; *line; line = strchr(line, '\n') + 1)
            REQUIRE(strncmp(line, FILE_NAME ":", strlen(FILE_NAME ":")) == 0 ||
                    strncmp(line, LIST_NAME ":", strlen(LIST_NAME ":")) == 0);
        free(errors);
    } else {
        check_config(config);
        config_free(config);
    }
    check_normalize((const char *)data, size);
    return 0;
}
