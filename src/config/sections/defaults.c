/*
 * The defaults are read once, into an endpoint of their own that the others borrow from. Each
 * endpoint is then read from a group that has its own keys and the defaults. Nothing here knows
 * which keys go together: if validation refuses the endpoint, it is read again with fewer defaults.
 * A set of defaults has a bit for each member of their group.
 */
#include "config/sections/defaults.h"

#include "config/reader/value.h"
#include "config/sections/endpoint.h"
#include "config/sections/keys.h"
#include "config/sections/routes.h"
#include "config/validate/check.h"

#include <limits.h>
#include <string.h>

/* These say who is served, and by whom. If one does not fit an endpoint, that is an error. */
static const char *const binding_keys[] = {"allow",   "deny",   "accept_proxy",
                                           "forward", "routes", "echo"};

/* A group whose members belong to other groups. It must not be moved. */
struct merged {
    config_setting_t group;
    config_list_t list;
    config_setting_t *members[2 * BOUND_GROUP_KEYS];
};

static void merged_init(struct merged *merged, const config_setting_t *like)
{
    merged->list = (config_list_t){.elements = merged->members};
    merged->group = *like;
    merged->group.value.list = &merged->list;
}

static void merged_add(struct merged *merged, config_setting_t *member)
{
    merged->members[merged->list.length++] = member;
}

static bool is_called(const config_setting_t *setting, const char *name)
{
    return strcmp(config_setting_name(setting), name) == 0;
}

/* Finds the mistakes that no endpoint could make right, which would else be skipped in each. */
static bool read_keys(struct reader *reader, const config_setting_t *group)
{
    struct endpoint_config *endpoint = reader->draft->endpoint;
    const config_setting_t *check = config_setting_get_member(group, "check");
    bool right = schema_read(reader, keys_endpoint, group, endpoint);

    /* Such a listener can have every kind of client. */
    endpoint->listen = &(struct address){.kind = ADDRESS_SYSTEMD};
    endpoint->listen_count = 1;
    endpoint->tcp = endpoint->udp = true;
    right &= routes_read(reader, group, right);
    endpoint->listen = NULL;
    endpoint->listen_count = 0;

    if (right && endpoint->settings.check.interval_ms > 0) {
        struct route_settings only_check = {.check = endpoint->settings.check};
        validate_check(reader, check, &(struct route_config){.settings = &only_check, .tcp = true});
    }
    return right;
}

static bool read_group(struct reader *reader, const config_setting_t *group)
{
    struct draft draft = {.endpoint = endpoint_create_config(reader)};
    struct merged merged;

    if (!draft.endpoint)
        return false;
    merged_init(&merged, group);
    for (int i = 0; i < config_setting_length(group); i++) {
        config_setting_t *member = config_setting_get_elem(group, (unsigned)i);

        if (is_called(member, "name") || is_called(member, "listen"))
            reader_report(reader, member,
                          "no two endpoints can share it; move it into an endpoint");
        else
            merged_add(&merged, member);
    }
    reader->draft = &draft;
    bool right = read_keys(reader, &merged.group);
    reader->draft = NULL;
    reader->defaults.endpoint = draft.endpoint;
    return right;
}

void defaults_load(struct reader *reader)
{
    struct defaults *defaults = &reader->defaults;
    const config_setting_t *group =
        reader->main ? config_setting_get_member(reader->main, "defaults") : NULL;
    unsigned count_before = reader->errors.count;

    if (!group || defaults->group)
        return;
    defaults->group = group;
    bool right = config_setting_is_group(group)
                     ? read_group(reader, group)
                     : value_mismatch(reader, group,
                                      "a group of endpoint keys, as in { idle_timeout = \"5m\"; }");
    defaults->is_wrong = !right || reader->errors.count > count_before;
}

bool defaults_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                   void *field)
{
    (void)key;
    (void)setting;
    (void)field;
    defaults_load(reader);
    return !reader->defaults.is_wrong;
}

/* The search for the defaults that fit one endpoint. */
struct fitting {
    struct reader *reader;
    const config_setting_t *own;
    uint64_t offered;
    struct errors errors; /* as they were before it */
    struct errors warnings;
};

static config_setting_t *default_at(const struct fitting *fitting, unsigned index)
{
    return config_setting_get_elem(fitting->reader->defaults.group, index);
}

/* The lowest member of a set that is not empty. */
static unsigned first_of(uint64_t set)
{
    return (unsigned)__builtin_ctzll(set);
}

static bool is_false(const config_setting_t *setting)
{
    return config_setting_type(setting) == CONFIG_TYPE_BOOL && !config_setting_get_bool(setting);
}

static bool has_in_use(const config_setting_t *group, const char *name)
{
    const config_setting_t *setting = config_setting_get_member(group, name);

    return setting && !is_false(setting);
}

/* An endpoint that says what it does with its clients takes no default that does otherwise. */
static bool is_offered(const config_setting_t *own, const config_setting_t *setting)
{
    if (config_setting_get_member(own, config_setting_name(setting)))
        return false;
    if (is_called(setting, "echo"))
        return !has_in_use(own, "forward") && !has_in_use(own, "routes");
    return !has_in_use(own, "echo") ||
           !(is_called(setting, "forward") || is_called(setting, "routes"));
}

/* Any key may be false to turn its default off. It then counts as left out. */
static bool turns_off(const struct reader *reader, const config_setting_t *member)
{
    const config_setting_t *setting =
        config_setting_get_member(reader->defaults.group, config_setting_name(member));

    return is_false(member) && setting && config_setting_type(setting) != CONFIG_TYPE_BOOL;
}

/* Reads the endpoint anew. Returns whether each key was right by itself. */
static bool attempt(struct fitting *fitting, uint64_t taken)
{
    struct reader *reader = fitting->reader;
    struct merged merged;

    errors_rewind(&reader->errors, &fitting->errors);
    errors_rewind(&reader->warnings, &fitting->warnings);
    reader->defaults.blamed = 0;
    memset(reader->defaults.cited, 0, sizeof reader->defaults.cited);

    merged_init(&merged, fitting->own);
    for (int i = 0; i < config_setting_length(fitting->own); i++) {
        config_setting_t *member = config_setting_get_elem(fitting->own, (unsigned)i);

        if (!turns_off(reader, member))
            merged_add(&merged, member);
    }
    for (uint64_t rest = taken; rest; rest &= rest - 1)
        merged_add(&merged, default_at(fitting, first_of(rest)));
    return endpoint_read_draft(reader, &merged.group);
}

/* Those of `set` that the endpoint, as it was last read, may do without. */
static uint64_t optional_of(const struct fitting *fitting, uint64_t set)
{
    for (uint64_t rest = set; rest; rest &= rest - 1) {
        const config_setting_t *setting = default_at(fitting, first_of(rest));
        bool binds = is_called(setting, "tls") && fitting->reader->draft->endpoint->tcp;

        for (size_t i = 0; i < ARRAY_LENGTH(binding_keys); i++)
            binds |= is_called(setting, binding_keys[i]);
        if (binds)
            set &= ~(UINT64_C(1) << first_of(rest));
    }
    return set;
}

/* A default that is blamed for going with another one may fit once the other one is gone. */
static uint64_t choose_among_blamed(const struct fitting *fitting)
{
    const struct defaults *defaults = &fitting->reader->defaults;
    uint64_t blamed = optional_of(fitting, defaults->blamed);
    uint64_t chosen = 0;

    for (uint64_t rest = blamed; rest; rest &= rest - 1) {
        uint64_t bit = UINT64_C(1) << first_of(rest);

        if (!(defaults->cited[first_of(rest)] & blamed & ~bit))
            chosen |= bit;
    }
    return chosen || !blamed ? chosen : UINT64_C(1) << first_of(blamed);
}

/*
 * Reads the endpoint without the defaults that validation blames, and removes them from `taken`.
 * Returns the number of errors that are left, or UINT_MAX if a key is wrong by itself.
 */
static unsigned drop_blamed(struct fitting *fitting, uint64_t *taken)
{
    for (uint64_t chosen; attempt(fitting, *taken); *taken &= ~chosen) {
        chosen = choose_among_blamed(fitting) & *taken;
        if (!chosen)
            return fitting->reader->errors.count - fitting->errors.count;
    }
    return UINT_MAX;
}

/*
 * Validation may also blame the endpoint's own key for what a default has caused. Removes
 * from `kept` each default without which the endpoint has fewer than `count` errors. Returns false
 * if a key has become wrong by itself, as when a file has changed meanwhile.
 */
static bool drop_causes(struct fitting *fitting, unsigned count, uint64_t *kept)
{
    for (uint64_t rest = optional_of(fitting, *kept); rest && count > 0; rest &= rest - 1) {
        uint64_t others = *kept & ~(UINT64_C(1) << first_of(rest));
        uint64_t taken = others;
        unsigned left = drop_blamed(fitting, &taken);

        if (left == UINT_MAX)
            return false;
        if (left < count) {
            *kept = others;
            count = left;
        }
    }
    return true;
}

/* Whether the endpoint is less well guarded without the default, which it would have use for. */
static bool is_missed(const struct endpoint_config *endpoint, const config_setting_t *setting,
                      bool was_blamed)
{
    const char *name = config_setting_name(setting);

    if (is_called(setting, "upstream_tls") || is_called(setting, "send_proxy"))
        return endpoint->tcp && !endpoint->echo;
    return !was_blamed && (strstr(name, "bandwidth") || strstr(name, "_per_source") ||
                           is_called(setting, "max_sessions") || is_called(setting, "tls"));
}

static void warn_of_missed(const struct fitting *fitting, uint64_t kept, uint64_t taken)
{
    struct reader *reader = fitting->reader;

    for (uint64_t rest = fitting->offered & ~taken; rest; rest &= rest - 1) {
        const config_setting_t *setting = default_at(fitting, first_of(rest));

        if (is_missed(reader->draft->endpoint, setting, kept >> first_of(rest) & 1))
            errors_add(&reader->warnings, reader_place(reader, fitting->own),
                       "the default %s does not fit this endpoint, which goes without it; write "
                       "%s = false; in the endpoint if that is right",
                       config_setting_name(setting), config_setting_name(setting));
    }
}

void defaults_read_endpoint(struct reader *reader, const config_setting_t *group)
{
    const struct defaults *defaults = &reader->defaults;
    struct fitting fitting = {reader, group, 0, reader->errors, reader->warnings};

    if (!defaults->group) {
        endpoint_read_draft(reader, group);
        return;
    }
    for (int i = 0; !defaults->is_wrong && i < config_setting_length(defaults->group); i++)
        fitting.offered |= (uint64_t)is_offered(group, default_at(&fitting, (unsigned)i)) << i;

    uint64_t kept = fitting.offered;
    uint64_t taken = kept;
    unsigned count = drop_blamed(&fitting, &taken);
    if (count > 0 && count < UINT_MAX && drop_causes(&fitting, count, &kept)) {
        taken = kept;
        count = drop_blamed(&fitting, &taken);
    }
    if (count == 0)
        warn_of_missed(&fitting, kept, taken);
}
