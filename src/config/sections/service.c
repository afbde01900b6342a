#include "config/sections/service.h"

#include "config/sections/endpoint.h"
#include "config/value.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define UNIX_PREFIX "unix:"

/* Takes over the address. */
static bool add_service(struct reader *reader, const char *name, unsigned line,
                        struct address *address, struct endpoint_config **field)
{
    struct problems *problems = &reader->problems;
    struct endpoint_config *service = problems_allocated(problems, calloc(1, sizeof *service));
    struct address *listen = problems_allocated(problems, malloc(sizeof *listen));
    unsigned *lines = problems_allocated(problems, malloc(sizeof *lines));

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
        .name = problems_allocated(problems, strdup(name)),
        .listen = listen,
        .listen_count = 1,
        .tcp = true,
    };
    reader->services[reader->service_count++] = (struct draft){
        .endpoint = service,
        .is_service = true,
        .file = problems_allocated(problems, strdup(reader->file)),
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
        return problems_allocated(&reader->problems, NULL);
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
        reader->problems.out_of_memory = true;
        return;
    }
    int error = address_parse(text, &address, &why);
    if (error == -ENOMEM)
        reader->problems.out_of_memory = true;
    else if (error)
        problems_add(&reader->problems, (struct place){.file = reader->file},
                     "the default control socket \"%.200s\": %s, or set the control key", text,
                     why);
    else
        add_service(reader, "control", 0, &address, &reader->config->control);
    free(text);
}
