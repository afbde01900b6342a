#include "server/rebind.h"

#include "server/binding.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum {
    /* Of the reserve, so that the control socket can move while sessions hold all the rest. */
    OVERDRAFT = 2
};

struct plan {
    struct server *server;
    struct problem *problem;
    struct binding **known; /* those from before, sorted by port */
    size_t known_count;
    bool narrowing; /* the second pass */
};

/* One address, port and protocol that the configuration asks for. */
struct claim {
    const struct endpoint_config *owner;
    const struct address *listen;
    struct site site;
    struct destination destination;
};

static int compare_ports(const struct site *a, const struct site *b)
{
    if (a->protocol != b->protocol)
        return (int)a->protocol - (int)b->protocol;
    if (a->address.sa.sa_family != b->address.sa.sa_family)
        return a->address.sa.sa_family - b->address.sa.sa_family;
    if (a->address.sa.sa_family == AF_UNIX)
        return strcmp(a->path, b->path);
    return ip_port(&a->address) - ip_port(&b->address);
}

static int compare_bindings(const void *left, const void *right)
{
    return compare_ports(&(*(struct binding *const *)left)->site,
                         &(*(struct binding *const *)right)->site);
}

static int list_known(struct plan *plan)
{
    plan->known = calloc(plan->server->listener_count + 1, sizeof(struct binding *));
    if (!plan->known)
        return -ENOMEM;
    LIST_EACH (link, &plan->server->bindings)
        plan->known[plan->known_count++] = CONTAINER_OF(link, struct binding, link);
    qsort(plan->known, plan->known_count, sizeof(struct binding *), compare_bindings);
    return 0;
}

static struct binding **first_on_port(const struct plan *plan, const struct site *site)
{
    size_t low = 0;

    for (size_t high = plan->known_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_ports(&plan->known[middle]->site, site) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return &plan->known[low];
}

#define EACH_ON_PORT(each, plan, wanted)                                                           \
    for (struct binding * *(each) = first_on_port(plan, wanted);                                   \
         *(each) && compare_ports(&(*(each))->site, wanted) == 0; (each)++)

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
        return "; " BUDGET_REMEDY;
    default:
        return "";
    }
}

static int refuse(struct plan *plan, const struct claim *claim, int error, const char *cause)
{
    bool by_name = claim->listen->kind == ADDRESS_UNIX || claim->listen->kind == ADDRESS_SYSTEMD;
    bool is_service = claim->destination.service;

    snprintf(plan->problem->text, sizeof plan->problem->text,
             "%s%s%s: cannot listen on %s (%s): %s%s", is_service ? "" : "endpoint \"",
             claim->owner->name, is_service ? "" : "\"",
             by_name ? claim->listen->text : ip_format(&claim->site.address).text,
             protocol_names[claim->site.protocol], cause ? cause : strerror(-error),
             cause ? "" : remedy(error));
    return error;
}

static int keep(struct plan *plan, const struct claim *claim, struct binding *binding)
{
    if (binding->planned.endpoint || binding->planned.service)
        return refuse(plan, claim, -EADDRINUSE,
                      "the socket is named twice, by its address and as systemd:NAME; keep one");
    if (binding->site.reuseport != claim->site.reuseport)
        return refuse(plan, claim, -EINVAL,
                      "reuseport cannot change while the socket is open; set it back, or restart");
    if (binding->site.is_private != claim->site.is_private)
        return refuse(plan, claim, -EADDRINUSE,
                      "the control socket cannot trade places with another; choose a new path");
    binding->planned = claim->destination;
    return 0;
}

static bool overlap(const struct site *a, const struct site *b)
{
    return ip_covers(&a->address, &b->address) || ip_covers(&b->address, &a->address);
}

/* The open wildcard that takes the site's traffic now, if the site is not open itself. */
static const struct binding *wildcard_over(const struct plan *plan, const struct site *site)
{
    const struct binding *wildcard = NULL;

    EACH_ON_PORT (each, plan, site) {
        if (site->path || ip_equal(&(*each)->site.address, &site->address))
            return NULL;
        if (ip_covers(&(*each)->site.address, &site->address))
            wildcard = *each;
    }
    return wildcard;
}

/* The kernel picks a member of a wildcard's group by another hash than for a single address. */
static bool would_scatter_flows(const struct plan *plan, const struct site *site,
                                const struct binding *wildcard)
{
    return site->protocol == PROTOCOL_UDP && (wildcard->site.reuseport || site->reuseport) &&
           server_session_lanes(plan->server) > 1;
}

/* Whether the IPv6 half of a "*" is a socket from systemd that takes IPv4 as well. */
static bool is_served_by_dual_stack(const struct plan *plan, const struct claim *claim)
{
    struct site twin = {.protocol = claim->site.protocol, .address.v6.sin6_family = AF_INET6};

    if (claim->listen->kind != ADDRESS_ANY || claim->site.address.sa.sa_family != AF_INET)
        return false;
    ip_set_port(&twin.address, ip_port(&claim->site.address));
    EACH_ON_PORT (each, plan, &twin)
        if (socket_is_dual_stack((*each)->listeners[0].watch.fd))
            return true;
    return false;
}

/* The kernel lets a wildcard and one of its addresses be bound together only if both agree. */
static int open_beside_known(struct plan *plan, const struct claim *claim)
{
    struct shard *home = claim->destination.service ? plan->server->shards[0] : NULL;
    struct binding *binding;
    bool beside = false;

    EACH_ON_PORT (each, plan, &claim->site) {
        if (!overlap(&(*each)->site, &claim->site))
            continue;
        binding_share(*each, true);
        beside = true;
        /* Datagrams of the old socket's sessions will now arrive on the new one. */
        if (claim->site.protocol == PROTOCOL_UDP)
            home = (*each)->listeners[0].shard;
    }
    int error = binding_open(plan->server, &claim->site, home, beside, &binding);
    EACH_ON_PORT (each, plan, &claim->site)
        binding_share(*each, false);

    /* "*" means whichever families this kernel has. */
    if (error == -EAFNOSUPPORT && claim->listen->kind == ADDRESS_ANY)
        return 0;
    if (error)
        return refuse(plan, claim, error, NULL);
    binding->fresh = true;
    binding->planned = claim->destination;
    return 0;
}

/* A socket that a new wildcard covers is kept too: closing it would reset clients in mid-connect.
 */
static int claim_site(struct plan *plan, const struct claim *claim)
{
    const struct site *site = &claim->site;
    const struct binding *wildcard = wildcard_over(plan, site);
    bool is_open = is_served_by_dual_stack(plan, claim);

    if (wildcard && would_scatter_flows(plan, site, wildcard))
        return refuse(plan, claim, -EINVAL,
                      "with reuseport, open flows would change lanes in a move from the wildcard; "
                      "keep it, or restart");
    if (wildcard && plan->server->instead_of_serving)
        return refuse(plan, claim, -EINVAL,
                      "a move from the wildcard would take clients before the upgrade is certain; "
                      "reload first");
    if (plan->narrowing != (wildcard != NULL))
        return 0;
    EACH_ON_PORT (each, plan, site) {
        if (site->path ? !(*each)->inherited_as && !socket_file_is_in_place(&(*each)->file)
                       : !ip_covers(&site->address, &(*each)->site.address))
            continue;
        int error = keep(plan, claim, *each);
        if (error)
            return error;
        is_open |= site->path || ip_equal(&site->address, &(*each)->site.address);
    }
    return is_open ? 0 : open_beside_known(plan, claim);
}

static int claim_ports(struct plan *plan, struct claim claim)
{
    int error = 0;

    for (uint16_t offset = 0; offset < claim.listen->port_count && !error; offset++) {
        claim.destination.port_offset = offset;
        ip_set_port(&claim.site.address, (uint16_t)(claim.listen->port + offset));
        error = claim_site(plan, &claim);
    }
    return error;
}

static int claim_inherited(struct plan *plan, const struct claim *claim)
{
    bool found = false;

    for (struct binding **each = plan->known; *each; each++) {
        if (!(*each)->inherited_as || (*each)->site.protocol != claim->site.protocol ||
            strcmp((*each)->inherited_as, claim->listen->name) != 0)
            continue;
        int error = keep(plan, claim, *each);
        if (error)
            return error;
        found = true;
    }
    return found ? 0
                 : refuse(plan, claim, -ENOENT,
                          "systemd passed no such socket; check FileDescriptorName= and the Listen "
                          "lines of the socket unit, start it, and restart arknetd");
}

static int claim_address(struct plan *plan, struct claim claim)
{
    union ip *address = &claim.site.address;

    switch (claim.listen->kind) {
    case ADDRESS_SYSTEMD:
        return plan->narrowing ? 0 : claim_inherited(plan, &claim);
    case ADDRESS_UNIX:
        address->sa.sa_family = AF_UNIX;
        claim.site.path = claim.listen->name;
        return claim_site(plan, &claim);
    case ADDRESS_ANY:
        address->sa.sa_family = AF_INET;
        int error = claim_ports(plan, claim);
        address->sa.sa_family = AF_INET6;
        return error ? error : claim_ports(plan, claim);
    default:
        *address = claim.listen->ip;
        return claim_ports(plan, claim);
    }
}

static int claim_all(struct plan *plan, const struct endpoint_config *owner,
                     struct destination destination, bool is_private)
{
    int error = 0;

    for (size_t i = 0; owner && i < owner->listen_count && !error; i++) {
        struct claim claim = {
            .owner = owner,
            .listen = &owner->listen[i],
            .site = {.reuseport = owner->reuseport, .is_private = is_private},
            .destination = destination,
        };
        if (owner->tcp)
            error = claim_address(plan, claim);
        claim.site.protocol = PROTOCOL_UDP;
        if (owner->udp && !error)
            error = claim_address(plan, claim);
    }
    return error;
}

static int make(struct plan *plan, const struct config *config, const struct roster *roster)
{
    struct server *server = plan->server;
    unsigned listeners_before = server->listener_count;
    int error =
        claim_all(plan, config->control, (struct destination){.service = server->control}, true);

    for (size_t i = 0; i < roster->configured && !error; i++) {
        struct endpoint *endpoint = roster->endpoints[i];
        error =
            claim_all(plan, endpoint->config, (struct destination){.endpoint = endpoint}, false);
    }
    if (!error)
        error = claim_all(plan, config->metrics, (struct destination){.service = server->metrics},
                          false);
    if (!error && server->listener_count > listeners_before &&
        (server->budget.capacity - server->listener_count < 2 ||
         server->budget.left < -OVERDRAFT)) {
        snprintf(plan->problem->text, sizeof plan->problem->text,
                 "no descriptors are left for sessions%s", remedy(-EMFILE));
        error = -EMFILE;
    }
    return error;
}

static void commit(struct binding *binding)
{
    const struct destination *planned = &binding->planned;

    destination_set(&binding->wanted, *planned);
    if (binding->inherited_as && !planned->endpoint && !planned->service)
        log_line(LOG_LEVEL_WARNING,
                 "the %s socket %s from systemd is not served; give an endpoint that protocol and "
                 "listen = \"systemd:%s\"",
                 protocol_names[binding->site.protocol], ip_format(&binding->site.address).text,
                 binding->inherited_as);
}

int plan_bindings(struct server *server, const struct config *config, const struct roster *roster,
                  struct problem *problem)
{
    struct plan plan = {.server = server, .problem = problem};
    int error = list_known(&plan);

    if (error)
        *problem = (struct problem){"out of memory"};
    else
        error = make(&plan, config, roster);
    /* A socket under an open wildcard takes clients at once, which a failure later would lose. */
    plan.narrowing = true;
    if (!error && plan.known_count > 0)
        error = make(&plan, config, roster);
    free(plan.known);

    LIST_EACH (link, &server->bindings) {
        struct binding *binding = CONTAINER_OF(link, struct binding, link);
        if (error && binding->fresh) {
            binding_close(binding);
            continue;
        }
        if (!error)
            commit(binding);
        binding->fresh = false;
        binding->planned = (struct destination){0};
    }
    return error;
}
