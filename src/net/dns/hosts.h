/*
 * /etc/hosts, matched as glibc matches it. c-ares would read the file again for each name, or merge
 * the lines that share an alias, depending on its version.
 */
#pragma once

#include "net/dns/answer.h"

#include <sys/stat.h>

/* A zeroed one is empty. */
struct hosts {
    struct stat file; /* when it was read */
    char *text;
    struct hosts_entry *entries; /* sorted by name */
    size_t count;
};

/* Reads the file if it has changed. Returns 0, or a negative errno with `hosts` as it was. */
int hosts_refresh(struct hosts *hosts);

void hosts_clear(struct hosts *hosts);

/* Adds the address of every line that has the name. `family` may be AF_UNSPEC. */
void hosts_find(const struct hosts *hosts, const char *name, int family, struct answer *answer);
