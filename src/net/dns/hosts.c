#include "net/dns/hosts.h"

#include "net/dns/system_file.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

/* One name of one line. Both strings lie in the file's text. */
struct hosts_entry {
    const char *name;
    const char *address;
};

static int compare_entries(const void *left, const void *right)
{
    return strcasecmp(((const struct hosts_entry *)left)->name,
                      ((const struct hosts_entry *)right)->name);
}

static int index_names(struct hosts *hosts)
{
    size_t capacity = 0;

    for (char *rest = hosts->text, *line; (line = system_file_next_line(&rest));) {
        char *words;
        const char *address = strtok_r(line, SYSTEM_FILE_BLANKS, &words);

        for (const char *name; address && (name = strtok_r(NULL, SYSTEM_FILE_BLANKS, &words));) {
            if (hosts->count == capacity) {
                capacity = 2 * capacity + 1;
                struct hosts_entry *grown = reallocarray(hosts->entries, capacity, sizeof *grown);
                if (!grown)
                    return -ENOMEM;
                hosts->entries = grown;
            }
            hosts->entries[hosts->count++] = (struct hosts_entry){name, address};
        }
    }
    if (hosts->entries)
        qsort(hosts->entries, hosts->count, sizeof *hosts->entries, compare_entries);
    return 0;
}

static bool is_unchanged(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

int hosts_refresh(struct hosts *hosts)
{
    struct hosts fresh = {0};

    if (stat(_PATH_HOSTS, &fresh.file) == 0 && is_unchanged(&fresh.file, &hosts->file))
        return 0;
    int error = system_file_read(_PATH_HOSTS, &fresh.text);
    if (!error)
        error = index_names(&fresh);
    hosts_clear(error ? &fresh : hosts);
    if (!error)
        *hosts = fresh;
    return error;
}

void hosts_clear(struct hosts *hosts)
{
    free(hosts->text);
    free(hosts->entries);
    *hosts = (struct hosts){0};
}

static bool parse_address(const char *text, union ip *ip)
{
    *ip = (union ip){0};
    if (inet_pton(AF_INET, text, &ip->v4.sin_addr) == 1)
        ip->sa.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &ip->v6.sin6_addr) == 1)
        ip->sa.sa_family = AF_INET6;
    ip_unmap(ip);
    return ip->sa.sa_family != AF_UNSPEC;
}

void hosts_find(const struct hosts *hosts, const char *name, int family, struct answer *answer)
{
    size_t first = 0;

    for (size_t end = hosts->count; first < end;) {
        size_t middle = first + (end - first) / 2;
        if (strcasecmp(hosts->entries[middle].name, name) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    for (size_t i = first; i < hosts->count && strcasecmp(hosts->entries[i].name, name) == 0; i++) {
        union ip ip;
        if (parse_address(hosts->entries[i].address, &ip) &&
            (family == AF_UNSPEC || family == ip.sa.sa_family))
            answer_add(answer, ip, 0);
    }
}
