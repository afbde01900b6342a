#include "config/sections/global.h"

#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/sections/cpus.h"
#include "config/sections/endpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    SHARED_LANES_PER_THREAD = 4
};

bool io_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
             void *field)
{
    const struct io_config *io = field;

    if (!value_group(reader, key, setting, field))
        return false;

    const config_setting_t *threads = config_setting_get_member(setting, "threads");
    if (threads && io->model != CONFIG_MODEL_SHARED) {
        reader_report(reader, threads,
                      "the %s model has %s; remove the key, or set model = \"shared\"",
                      config_model_names[io->model],
                      io->model == CONFIG_MODEL_POOL ? "a thread for each lane" : "one thread");
        return false;
    }
    if (threads && io->lanes > 0 && io->threads > io->lanes) {
        reader_report(reader, threads,
                      "%u is more than io.lanes, so some would never run; use at most %u",
                      io->threads, io->lanes);
        return false;
    }
    return true;
}

void io_fill_defaults(struct io_config *io)
{
    unsigned cpus = cpus_count();

    cpus = MIN(cpus, BOUND_THREADS);
    if (io->workers == 0)
        io->workers = cpus;

    switch (io->model) {
    case CONFIG_MODEL_SINGLE:
        io->lanes = MAX(io->lanes, 1);
        io->threads = 1;
        break;
    case CONFIG_MODEL_SHARED:
        if (io->threads == 0)
            io->threads = io->lanes > 0 ? MIN(cpus, io->lanes) : cpus;
        if (io->lanes == 0)
            io->lanes = MIN(SHARED_LANES_PER_THREAD * io->threads + 1, BOUND_LANES);
        break;
    case CONFIG_MODEL_POOL:
        if (io->lanes == 0)
            io->lanes = MIN(cpus + 1, BOUND_LANES);
        io->threads = io->lanes;
        break;
    }
}

#define UNIX_PREFIX "unix:"

/* Takes over the address. */
static bool add_service(struct reader *reader, const char *name, unsigned line,
                        struct address *address, struct endpoint_config **field)
{
    struct errors *errors = &reader->errors;
    struct endpoint_config *service = errors_allocated(errors, calloc(1, sizeof *service));
    struct address *listen = errors_allocated(errors, malloc(sizeof *listen));
    unsigned *lines = errors_allocated(errors, malloc(sizeof *lines));

    if (!service || !listen || !lines) {
        address_clear(address);
        free(service);
        free(listen);
        free(lines);
        return false;
    }
    *listen = *address;
    *lines = line;
    *service = (struct endpoint_config){
        .references = 1,
        .name = errors_allocated(errors, strdup(name)),
        .listen = listen,
        .listen_count = 1,
        .tcp = true,
    };
    reader->services[reader->service_count++] = (struct draft){
        .endpoint = service,
        .is_service = true,
        .file = errors_allocated(errors, strdup(reader->file)),
        .listen_lines = lines,
    };
    *field = service;
    return true;
}

bool service_read_control(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct address address;
    char *text;

    reader->control_given = true;
    if (config_setting_type(setting) == CONFIG_TYPE_BOOL && !config_setting_get_bool(setting))
        return true;
    const char *path = config_setting_get_string(setting);
    if (path && strncmp(path, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0)
        path += strlen(UNIX_PREFIX);
    /* A colon and no slash is an address, which would quietly become a file of that name. */
    if (!path || !*path || (strchr(path, ':') && !strchr(path, '/')))
        return value_mismatch(reader, setting, "the path of a unix socket, or false for none");

    if (asprintf(&text, UNIX_PREFIX "%s", path) < 0)
        return errors_allocated(&reader->errors, NULL);
    bool right = value_parse_address(reader, setting, text, &address);
    free(text);
    return right &&
           add_service(reader, key->name, config_setting_source_line(setting), &address, field);
}

static const char *refuse_metrics(const struct address *address)
{
    return address->port_count > 1 ? "a range has no use here; give one port"
                                   : endpoint_refuse_listener(address);
}

bool service_read_metrics(struct reader *reader, const struct key *key,
                          const config_setting_t *setting, void *field)
{
    struct address address;

    return value_address_unless(reader, setting, refuse_metrics, &address) &&
           add_service(reader, key->name, config_setting_source_line(setting), &address, field);
}

void service_default_control(struct reader *reader)
{
    const char *directories = getenv("RUNTIME_DIRECTORY");
    struct address address;
    const char *why;
    char *text;

    if (reader->control_given || !directories || directories[0] != '/')
        return;
    if (asprintf(&text, UNIX_PREFIX "%.*s/control.sock", (int)strcspn(directories, ":"),
                 directories) < 0) {
        reader->errors.out_of_memory = true;
        return;
    }
    int error = address_parse(text, &address, &why);
    if (error == -ENOMEM)
        reader->errors.out_of_memory = true;
    else if (error)
        errors_add(&reader->errors, (struct place){.file = reader->file},
                   "the default control socket \"%.200s\": %s, or set the control key", text, why);
    else
        add_service(reader, "control", 0, &address, &reader->config->control);
    free(text);
}

#define WANTED "an IP address with or without a port, as in \"127.0.0.1\" or \"[::1]:5353\""

enum {
    DNS_PORT = 53
};

/* Returns whether `text` is one IP address, or notes that memory ran out. */
static bool parse(struct reader *reader, const char *text, union ip *ip)
{
    struct address address;
    const char *why;

    if (address_parse_host(text, ip, &why) == 0) {
        ip_set_port(ip, DNS_PORT);
        return true;
    }
    int error = address_parse(text, &address, &why);
    if (error) {
        reader->errors.out_of_memory |= error == -ENOMEM;
        return false;
    }
    bool right = address.kind == ADDRESS_IP && address.port_count == 1;
    *ip = address.ip;
    address_clear(&address);
    return right;
}

static bool read_server(struct reader *reader, const config_setting_t *setting, union ip *ip)
{
    const char *text = config_setting_get_string(setting);

    if (!text || !parse(reader, text, ip))
        return value_mismatch(reader, setting, WANTED);
    if (ip_is_wildcard(ip) || ip_is_group(ip))
        return value_mismatch(reader, setting, "the address of one host, as in \"127.0.0.1\"");
    if (ip->sa.sa_family == AF_INET6 && ip->v6.sin6_scope_id != 0)
        return value_mismatch(reader, setting, "an address that is not link-local");
    return true;
}

bool nameservers_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                      void *field)
{
    struct config *config = field;
    unsigned count = value_length(setting);

    (void)key;
    if (count == 0)
        return value_mismatch(reader, setting, "an address, or remove the key for the system's");
    if (count > BOUND_NAMESERVERS) {
        reader_report(reader, setting, "too many; use at most %d", BOUND_NAMESERVERS);
        return false;
    }
    config->nameservers = errors_allocated(&reader->errors, calloc(count, sizeof(union ip)));
    for (unsigned i = 0; i < count && !errors_full(&reader->errors); i++) {
        if (read_server(reader, value_element(setting, i),
                        &config->nameservers[config->nameserver_count]))
            config->nameserver_count++;
    }
    return config->nameserver_count == count;
}
