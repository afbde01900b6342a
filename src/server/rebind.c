#include "server/rebind.h"

#include "net/system_limits.h"
#include "server/binding.h"
#include "server/internal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    /* Of the reserve, so that the control socket can move while sessions hold all the rest. */
    RESERVE_BORROWED_MAX = 2
};

struct rebind {
    struct server *server;
    struct error_text *error_text;
    struct binding **known; /* those from before, sorted by port and then by address */
    size_t known_count;
    bool narrowing; /* the second pass */
};

/* One address, port and protocol that the configuration asks for. */
struct bind_request {
    const struct endpoint_config *owner;
    const struct address *listen;
    struct bind_spec spec;
    struct listener_target target;
};

static int compare_ports(const struct bind_spec *a, const struct bind_spec *b)
{
    if (a->protocol != b->protocol)
        return (int)a->protocol - (int)b->protocol;
    if (a->address.sa.sa_family != b->address.sa.sa_family)
        return a->address.sa.sa_family - b->address.sa.sa_family;
    if (a->address.sa.sa_family == AF_UNIX)
        return strcmp(a->path, b->path);
    return ip_port(&a->address) - ip_port(&b->address);
}

static int compare_specs(const struct bind_spec *a, const struct bind_spec *b)
{
    int order = compare_ports(a, b);

    return order != 0 || a->path ? order : ip_compare_hosts(&a->address, &b->address);
}

static int compare_bindings(const void *left, const void *right)
{
    return compare_specs(&(*(struct binding *const *)left)->spec,
                         &(*(struct binding *const *)right)->spec);
}

static int list_known(struct rebind *rebind)
{
    rebind->known = calloc(rebind->server->listener_count + 1, sizeof(struct binding *));
    if (!rebind->known)
        return -ENOMEM;
    LIST_EACH (link, &rebind->server->bindings)
        rebind->known[rebind->known_count++] = CONTAINER_OF(link, struct binding, link);
    qsort(rebind->known, rebind->known_count, sizeof(struct binding *), compare_bindings);
    return 0;
}

static struct binding **first_not_below(const struct rebind *rebind, const struct bind_spec *spec,
                                        int (*compare)(const struct bind_spec *,
                                                       const struct bind_spec *))
{
    size_t low = 0;

    for (size_t high = rebind->known_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare(&rebind->known[middle]->spec, spec) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return &rebind->known[low];
}

static bool overlap(const struct bind_spec *a, const struct bind_spec *b)
{
    return compare_ports(a, b) == 0 &&
           (a->path || ip_covers(&a->address, &b->address) || ip_covers(&b->address, &a->address));
}

/* The first from `each` on, or NULL. They are the port's wildcards, and then the address itself. */
static struct binding **next_overlapping(const struct rebind *rebind, const struct bind_spec *spec,
                                         struct binding **each)
{
    if (*each && !overlap(&(*each)->spec, spec)) {
        struct binding **same = first_not_below(rebind, spec, compare_specs);
        each = MAX(each, same);
    }
    return *each && overlap(&(*each)->spec, spec) ? each : NULL;
}

#define EACH_OVERLAPPING(each, rebind, wanted)                                                     \
    for (struct binding * *(each) = first_not_below(rebind, wanted, compare_ports);                \
         ((each) = next_overlapping(rebind, wanted, each)); (each)++)

static const char *remedy(int error)
{
    switch (-error) {
    case EADDRINUSE:
        return "; stop the program that has it, or choose another address";
    case EADDRNOTAVAIL:
        return "; use an address of this machine, or *";
    case EACCES:
        return "; a low port needs CAP_NET_BIND_SERVICE, and a socket file a writable directory";
    case EROFS:
        return "; put the socket under /run/arknetd, or add ReadWritePaths= to the unit";
    case EMFILE:
        return "; " DESCRIPTORS_REMEDY;
    default:
        return "";
    }
}

static int refuse(struct rebind *rebind, const struct bind_request *request, int error,
                  const char *cause)
{
    bool by_name =
        request->listen->kind == ADDRESS_UNIX || request->listen->kind == ADDRESS_SYSTEMD;
    bool is_service = request->target.service;

    snprintf(rebind->error_text->text, sizeof rebind->error_text->text,
             "%s%s%s: cannot listen on %s (%s): %s%s%s", is_service ? "" : "endpoint \"",
             request->owner->name, is_service ? "" : "\"",
             by_name ? request->listen->text : ip_format(&request->spec.address).text,
             protocol_names[request->spec.protocol], cause ? cause : strerror(-error),
             cause ? "" : remedy(error),
             error == -EADDRNOTAVAIL && !is_service ? ", or set freebind = true" : "");
    return error;
}

static int keep(struct rebind *rebind, const struct bind_request *request, struct binding *binding)
{
    if (binding->proposed.endpoint || binding->proposed.service)
        return refuse(rebind, request, -EADDRINUSE,
                      "the socket is named twice, by its address and as systemd:NAME; keep one");
    if (binding->spec.reuseport != request->spec.reuseport)
        return refuse(rebind, request, -EINVAL,
                      "reuseport cannot change while the socket is open; set it back, or restart");
    if (binding->spec.is_private != request->spec.is_private)
        return refuse(rebind, request, -EADDRINUSE,
                      "the control socket cannot trade places with another; choose a new path");
    binding->proposed = request->target;
    return 0;
}

/* The open wildcard that takes the address's traffic now, if the address is not open itself. */
static const struct binding *wildcard_over(const struct rebind *rebind,
                                           const struct bind_spec *spec)
{
    const struct binding *wildcard = NULL;

    EACH_OVERLAPPING (each, rebind, spec) {
        if (spec->path || ip_equal(&(*each)->spec.address, &spec->address))
            return NULL;
        if (ip_covers(&(*each)->spec.address, &spec->address))
            wildcard = *each;
    }
    return wildcard;
}

/* The kernel picks a member of a wildcard's group by another hash than for a single address. */
static bool would_scatter_flows(const struct rebind *rebind, const struct bind_spec *spec,
                                const struct binding *wildcard)
{
    return spec->protocol == PROTOCOL_UDP && (wildcard->spec.reuseport || spec->reuseport) &&
           server_session_lanes(rebind->server) > 1;
}

/* Whether the IPv6 half of a "*" is a socket from systemd that takes IPv4 as well. */
static bool is_served_by_dual_stack(const struct rebind *rebind, const struct bind_request *request)
{
    struct bind_spec twin = {.protocol = request->spec.protocol,
                             .address.v6.sin6_family = AF_INET6};

    if (request->listen->kind != ADDRESS_ANY || request->spec.address.sa.sa_family != AF_INET)
        return false;
    ip_set_port(&twin.address, ip_port(&request->spec.address));
    EACH_OVERLAPPING (each, rebind, &twin)
        if (socket_is_dual_stack((*each)->listeners[0].watch.fd))
            return true;
    return false;
}

/* The kernel lets a wildcard and one of its addresses be bound together only if both agree. */
static int open_beside_known(struct rebind *rebind, const struct bind_request *request)
{
    struct lane_state *owner = request->target.service ? rebind->server->lane_states[0] : NULL;
    struct binding *binding;
    bool beside = false;

    EACH_OVERLAPPING (each, rebind, &request->spec) {

        binding_share(*each, true);
        beside = true;
        /* Datagrams of the old socket's sessions will now arrive on the new one. */
        if (request->spec.protocol == PROTOCOL_UDP)
            owner = (*each)->listeners[0].lane_state;
    }
    int error = binding_open(rebind->server, &request->spec, owner, beside, &binding);
    EACH_OVERLAPPING (each, rebind, &request->spec)
        binding_share(*each, false);

    /* "*" means whichever families this kernel has. */
    if (error == -EAFNOSUPPORT && request->listen->kind == ADDRESS_ANY)
        return 0;
    if (error)
        return refuse(rebind, request, error, NULL);
    binding->fresh = true;
    binding->proposed = request->target;
    return 0;
}

/* A socket that a new wildcard covers is kept too: closing it would reset clients in mid-connect.
 */
static int request_spec(struct rebind *rebind, const struct bind_request *request)
{
    const struct bind_spec *spec = &request->spec;
    const struct binding *wildcard = wildcard_over(rebind, spec);
    bool is_open = is_served_by_dual_stack(rebind, request);

    if (wildcard && would_scatter_flows(rebind, spec, wildcard))
        return refuse(rebind, request, -EINVAL,
                      "with reuseport, open flows would change lanes in a move from the wildcard; "
                      "keep it, or restart");
    if (wildcard && rebind->server->instead_of_serving)
        return refuse(rebind, request, -EINVAL,
                      "a move from the wildcard would take clients before the upgrade is certain; "
                      "reload first");
    if (rebind->narrowing != (wildcard != NULL))
        return 0;
    EACH_OVERLAPPING (each, rebind, spec) {
        if (spec->path ? !(*each)->inherited_as && !socket_file_is_in_place(&(*each)->file)
                       : !ip_covers(&spec->address, &(*each)->spec.address))
            continue;
        int error = keep(rebind, request, *each);
        if (error)
            return error;
        is_open |= spec->path || ip_equal(&spec->address, &(*each)->spec.address);
    }
    return is_open ? 0 : open_beside_known(rebind, request);
}

static int request_ports(struct rebind *rebind, struct bind_request request)
{
    int error = 0;

    for (uint16_t offset = 0; offset < request.listen->port_count && !error; offset++) {
        request.target.port_offset = offset;
        ip_set_port(&request.spec.address, (uint16_t)(request.listen->port + offset));
        error = request_spec(rebind, &request);
    }
    return error;
}

static int request_inherited(struct rebind *rebind, const struct bind_request *request)
{
    bool found = false;

    for (struct binding **each = rebind->known; *each; each++) {
        if (!(*each)->inherited_as || (*each)->spec.protocol != request->spec.protocol ||
            strcmp((*each)->inherited_as, request->listen->name) != 0)
            continue;
        int error = keep(rebind, request, *each);
        if (error)
            return error;
        found = true;
    }
    return found ? 0
                 : refuse(rebind, request, -ENOENT,
                          "systemd passed no such socket; check FileDescriptorName= and the Listen "
                          "lines of the socket unit, start it, and restart arknetd");
}

static int request_address(struct rebind *rebind, struct bind_request request)
{
    union ip *address = &request.spec.address;

    switch (request.listen->kind) {
    case ADDRESS_SYSTEMD:
        return rebind->narrowing ? 0 : request_inherited(rebind, &request);
    case ADDRESS_UNIX:
        address->sa.sa_family = AF_UNIX;
        request.spec.path = request.listen->name;
        return request_spec(rebind, &request);
    case ADDRESS_ANY:
        address->sa.sa_family = AF_INET;
        int error = request_ports(rebind, request);
        address->sa.sa_family = AF_INET6;
        return error ? error : request_ports(rebind, request);
    default:
        *address = request.listen->ip;
        return request_ports(rebind, request);
    }
}

static int request_all(struct rebind *rebind, const struct endpoint_config *owner,
                       struct listener_target target, bool is_private)
{
    int error = 0;

    for (size_t i = 0; owner && i < owner->listen_count && !error; i++) {
        struct bind_request request = {
            .owner = owner,
            .listen = &owner->listen[i],
            .spec = {.reuseport = owner->reuseport,
                     .freebind = owner->freebind,
                     .is_private = is_private},
            .target = target,
        };
        if (owner->tcp)
            error = request_address(rebind, request);
        request.spec.protocol = PROTOCOL_UDP;
        if (owner->udp && !error)
            error = request_address(rebind, request);
    }
    return error;
}

static int make(struct rebind *rebind, const struct config *config,
                const struct endpoint_table *table)
{
    struct server *server = rebind->server;
    unsigned listeners_before = server->listener_count;
    int error = request_all(rebind, config->control,
                            (struct listener_target){.service = server->control}, true);

    for (size_t i = 0; i < table->configured && !error; i++) {
        struct endpoint *endpoint = table->endpoints[i];
        error = request_all(rebind, endpoint->config,
                            (struct listener_target){.endpoint = endpoint}, false);
    }
    if (!error)
        error = request_all(rebind, config->metrics,
                            (struct listener_target){.service = server->metrics}, false);
    if (!error && server->listener_count > listeners_before &&
        (server->shared.quotas.of[RESOURCE_DESCRIPTORS].capacity - (long)server->listener_count <
             2 ||
         quota_left(&server->shared.quotas, RESOURCE_DESCRIPTORS) < -RESERVE_BORROWED_MAX)) {
        snprintf(rebind->error_text->text, sizeof rebind->error_text->text,
                 "no descriptors are left for sessions%s", remedy(-EMFILE));
        error = -EMFILE;
    }
    return error;
}

static void commit(struct binding *binding)
{
    const struct listener_target *proposed = &binding->proposed;

    listener_target_set(&binding->wanted, *proposed);
    binding->spec.freebind = proposed->endpoint && proposed->endpoint->config->freebind;
    if (binding->inherited_as && !proposed->endpoint && !proposed->service)
        log_line(LOG_LEVEL_WARNING,
                 "the %s socket %s from systemd is not served; give an endpoint that protocol and "
                 "listen = \"systemd:%s\"",
                 protocol_names[binding->spec.protocol], ip_format(&binding->spec.address).text,
                 binding->inherited_as);
}

int rebind_all(struct server *server, const struct config *config,
               const struct endpoint_table *table, struct error_text *error_text)
{
    struct rebind rebind = {.server = server, .error_text = error_text};
    int error = list_known(&rebind);

    if (error)
        *error_text = (struct error_text){"out of memory"};
    else
        error = make(&rebind, config, table);
    /* A socket under an open wildcard takes clients at once, which a failure later would lose. */
    rebind.narrowing = true;
    if (!error && rebind.known_count > 0)
        error = make(&rebind, config, table);
    free(rebind.known);

    LIST_EACH (link, &server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (error && binding->fresh) {
            binding_close(binding);
            continue;
        }
        if (!error)
            commit(binding);
        binding->fresh = false;
        binding->proposed = (struct listener_target){0};
    }
    return error;
}
