#include "net/dns/settings.h"

#include "net/dns/system_file.h"

#include <errno.h>
#include <netdb.h>
#include <resolv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static void read_servers(struct dns_servers *servers, const struct __res_state *state)
{
    for (int i = 0; i < state->nscount; i++) {
        if (state->nsaddr_list[i].sin_family == AF_INET)
            servers->addresses[servers->count++].v4 = state->nsaddr_list[i];
        else if (state->_u._ext.nsaddrs[i])
            servers->addresses[servers->count++].v6 = *state->_u._ext.nsaddrs[i];
    }
}

/* The root is left out, since every name is tried as it is. */
static void set_search(struct dns_settings *settings, const char *list)
{
    char *end = memset(settings->search, 0, DNS_SEARCH_BYTES);

    settings->search_count = 0;
    while (*(list += strspn(list, SYSTEM_FILE_BLANKS "."))) {
        size_t length = strcspn(list, SYSTEM_FILE_BLANKS);
        if (length >= (size_t)(settings->search + DNS_SEARCH_BYTES - end))
            return;
        memcpy(end, list, length - (list[length - 1] == '.'));
        end += strlen(end) + 1;
        list += length;
        settings->search_count++;
    }
}

/* glibc searches any number of domains, but res_ninit shows only the first six. */
static int read_search(struct dns_settings *settings, const char *default_domain)
{
    const char *list = default_domain;
    const char *overriding = getenv("LOCALDOMAIN");
    char *text;
    int error = system_file_read(_PATH_RESCONF, &text);

    if (error)
        return error;
    for (char *rest = text, *line; (line = system_file_next_line(&rest));) {
        const char *key = strsep(&line, SYSTEM_FILE_BLANKS);
        if (line && (strcmp(key, "search") == 0 || strcmp(key, "domain") == 0))
            list = line;
    }
    set_search(settings, overriding ? overriding : list);
    free(text);
    return 0;
}

/* systemd's module, "resolve", looks in the hosts file and then in the DNS. */
static void add_source(struct dns_settings *settings, const char *source)
{
    bool is_both = strcmp(source, "resolve") == 0;

    if (is_both || strcmp(source, "files") == 0)
        *(settings->uses_dns ? &settings->hosts_last : &settings->hosts_first) = true;
    if (is_both || strcmp(source, "dns") == 0)
        settings->uses_dns = true;
}

static int read_sources(struct dns_settings *settings)
{
    char *text;
    int error = system_file_read(_PATH_NSSWITCH_CONF, &text);

    if (error)
        return error;
    for (char *rest = text, *line; (line = system_file_next_line(&rest));) {
        char *words;
        const char *word = strtok_r(line, SYSTEM_FILE_BLANKS ":", &words);
        if (word && strcmp(word, "hosts") == 0)
            while ((word = strtok_r(NULL, SYSTEM_FILE_BLANKS ":[]", &words)))
                add_source(settings, word);
    }
    if (!settings->hosts_first && !settings->uses_dns)
        settings->hosts_first = settings->uses_dns = true;
    free(text);
    return 0;
}

int dns_settings_read(struct dns_settings *settings, const struct dns_servers *servers)
{
    struct __res_state state = {0};

    if (res_ninit(&state) < 0)
        return errno ? -errno : -ENOMEM;
    struct dns_settings found = {
        .servers = *servers,
        .timeout_ms = (unsigned)MAX(state.retrans, 1) * 1000,
        .attempts = (unsigned)MAX(state.retry, 1),
        .ndots = state.ndots,
        .options = state.options,
    };
    if (servers->count == 0)
        read_servers(&found.servers, &state);
    int error = read_search(&found, state.defdname);
    res_nclose(&state);
    if (!error)
        error = read_sources(&found);
    found.uses_dns |= servers->count > 0;
    if (!error)
        *settings = found;
    return error;
}

bool dns_settings_equal(const struct dns_settings *a, const struct dns_settings *b)
{
    for (unsigned i = 0; i < a->servers.count; i++)
        if (!ip_equal(&a->servers.addresses[i], &b->servers.addresses[i]))
            return false;
    return a->servers.count == b->servers.count && a->timeout_ms == b->timeout_ms &&
           a->attempts == b->attempts && a->ndots == b->ndots && a->options == b->options &&
           a->hosts_first == b->hosts_first && a->uses_dns == b->uses_dns &&
           a->hosts_last == b->hosts_last && memcmp(a->search, b->search, DNS_SEARCH_BYTES) == 0;
}

static bool is_absolute(const char *name)
{
    return name[strlen(name) - 1] == '.';
}

/* The step that tries the name as it is: the first or the last. */
static unsigned plain_step(const struct dns_settings *settings, const char *name)
{
    unsigned dots = 0;

    for (const char *at = name; *at; at++)
        dots += *at == '.';
    return dots >= settings->ndots || is_absolute(name) ? 0 : settings->search_count;
}

void dns_search_name(const struct dns_settings *settings, const char *name, unsigned step,
                     char absolute[DNS_NAME_BYTES])
{
    unsigned plain = plain_step(settings, name);
    const char *domain = settings->search;

    if (step == plain) {
        snprintf(absolute, DNS_NAME_BYTES, "%s%s", name, is_absolute(name) ? "" : ".");
        return;
    }
    for (unsigned i = step > plain; i < step; i++)
        domain += strlen(domain) + 1;
    snprintf(absolute, DNS_NAME_BYTES, "%.254s.%.254s.", name, domain);
}

/* As in glibc, a time-out in one search domain skips the others. */
bool dns_search_advance(const struct dns_settings *settings, const char *name, unsigned *step,
                        bool had_reply)
{
    unsigned plain = plain_step(settings, name);

    if (!had_reply && *step != plain) {
        bool is_plain_left = *step < plain;
        *step = plain;
        return is_plain_left;
    }
    return !is_absolute(name) && ++*step <= settings->search_count;
}
