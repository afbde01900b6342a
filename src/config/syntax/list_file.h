/* List files, which hold one entry a line. Each is read once in a load, under whatever path. */
#pragma once

#include "config/reader/reader.h"

struct list_entry {
    const char *text;
    unsigned line;
};

/* It lasts until the end of the load. */
struct list_file {
    struct {
        uint64_t device;
        uint64_t inode;
        int64_t changed_ns; /* tells the file from a deleted one whose inode it has been given */
    } id;                   /* first, for compare_ids */
    char *path;
    char *text;
    struct list_entry *entries;
    size_t count;
    bool is_wrong;            /* which has been reported */
    struct cidr_set *sources; /* its entries, once a key has read them as sources */
};

/* The file whose path `setting` holds. NULL after an error, which may have been an earlier one. */
struct list_file *list_file_open(struct reader *reader, const config_setting_t *setting);

/* `entry` is a string at the file and line of the entry, and lasts only for the call. */
typedef bool list_entry_fn(struct reader *reader, const config_setting_t *entry, void *target);

/* Reads each entry as a value of the key. Returns whether all were right. */
bool list_file_read(struct reader *reader, struct list_file *file, const char *key,
                    list_entry_fn *read, void *target);

void list_files_forget(struct reader *reader);
