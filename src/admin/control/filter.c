#include "admin/control/filter.h"

#include "server/endpoint_table.h"

#include <errno.h>
#include <string.h>

static bool read_endpoint(struct filter *filter, struct control_client *client, const char *name)
{
    const struct endpoint *endpoint =
        endpoint_table_find(server_current_endpoints(client->control->info->server), name);

    if (endpoint)
        filter->endpoint = stats_hold(endpoint->core->stats);
    else
        control_say(client, false, "there is no endpoint \"%.200s\"; arknetctl status lists them",
                    name);
    return endpoint;
}

static bool read_upstream(struct filter *filter, struct control_client *client, const char *text)
{
    struct address address;
    const char *why;

    if (address_parse(text, &address, &why) == 0) {
        if (address.kind == ADDRESS_IP && address.port_count == 1)
            filter->address = address.ip;
        address_clear(&address);
    } else if (address_parse_host(text, &filter->address, &why) < 0) {
        filter->address = (union ip){0};
    }
    filter->upstream = strdup(text);
    if (!filter->upstream)
        control_reply(client, false, NULL);
    return filter->upstream;
}

static bool read_client(struct filter *filter, struct control_client *client, const char *text)
{
    const char *why = NULL;
    int error =
        (filter->clients = cidr_set_create()) ? cidr_set_add(filter->clients, text, &why) : -ENOMEM;

    if (!error)
        error = cidr_set_seal(filter->clients);
    if (error == -EINVAL)
        control_say(client, false, "client \"%.200s\": %s", text, why);
    else if (error)
        control_reply(client, false, NULL);
    return !error;
}

static bool read_all(struct filter *filter, struct control_client *client, const json_t *request)
{
    static const struct {
        const char *key;
        const char *wanted;
        bool (*read)(struct filter *filter, struct control_client *client, const char *text);
    } keys[] = {{"endpoint", "a name", read_endpoint},
                {"upstream", "an address", read_upstream},
                {"client", "an address or a block", read_client}};
    const json_t *id = json_object_get(request, "id");

    if (id && json_integer_value(id) <= 0) {
        control_say(client, false, "\"id\" must be a session's number");
        return false;
    }
    filter->id = (uint64_t)json_integer_value(id);
    for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
        const json_t *value = json_object_get(request, keys[i].key);

        if (value && !json_is_string(value))
            control_say(client, false, "\"%s\" must be %s", keys[i].key, keys[i].wanted);
        if (value &&
            (!json_is_string(value) || !keys[i].read(filter, client, json_string_value(value))))
            return false;
    }
    return true;
}

bool filter_read(struct filter *filter, struct control_client *client, const json_t *request)
{
    *filter = (struct filter){0};
    if (read_all(filter, client, request))
        return true;
    filter_clear(filter);
    return false;
}

void filter_clear(struct filter *filter)
{
    stats_release(filter->endpoint);
    free(filter->upstream);
    cidr_set_destroy(filter->clients);
}

static bool has_upstream(const struct filter *filter, const struct session *session)
{
    const union ip *address = &filter->address;

    return (session->chosen && strcmp(session->chosen->address.text, filter->upstream) == 0) ||
           (address->sa.sa_family != AF_UNSPEC && ip_same_host(address, &session->upstream) &&
            (ip_port(address) == 0 || ip_port(address) == ip_port(&session->upstream)));
}

bool filter_matches(const struct filter *filter, const struct session *session)
{
    return (filter->id == 0 || filter->id == session->id) &&
           (!filter->endpoint || filter->endpoint == session_endpoint(session)->stats) &&
           (!filter->upstream || has_upstream(filter, session)) &&
           (!filter->clients || cidr_set_contains(filter->clients, &session->client));
}
