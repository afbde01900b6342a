/* The state of one load, shared by the files under this folder and by nothing else. */
#pragma once

#include "config/config.h"
#include "config/reader/errors.h"
#include "config/reader/schema.h"

/* An endpoint, with the lines that the checks across endpoints report. It may be incomplete. */
struct draft {
    struct endpoint_config *endpoint;
    bool is_service;
    char *file;
    unsigned name_line;
    unsigned *listen_lines; /* one for each of endpoint->listen */
    bool on_loop;           /* one that has been reported */
};

/* The files of one configuration. Starts zeroed. */
struct file_set {
    void *ids; /* a tsearch tree */
    size_t bytes;
};

/* The list files of one configuration. Starts zeroed. */
struct list_set {
    void *files; /* a tsearch tree */
    size_t bytes;
    size_t entry_count;
};

/* The key `defaults`. */
struct defaults {
    const config_setting_t *group;    /* NULL without the key, and until it is read */
    struct endpoint_config *endpoint; /* held; NULL until the group has been read */
    bool is_wrong;
    /* With a bit for each member of the group: those that errors were reported at... */
    uint64_t blamed;
    uint64_t cited[BOUND_GROUP_KEYS]; /* ...and for each of them, those that the errors name */
};

struct reader {
    const struct key_section *sections;
    struct errors errors;
    struct errors warnings;
    struct config *config;
    struct file_set files;
    size_t include_count;
    struct draft *drafts;
    size_t draft_count;
    struct draft services[2]; /* control and metrics, whose endpoints `config` owns */
    size_t service_count;
    bool control_given;
    void *pem_files;                  /* a tsearch tree */
    struct x509_store_st *system_cas; /* NULL until an endpoint needs them */
    bool lacks_system_cas;
    struct list_set lists;
    struct defaults defaults;
    const config_setting_t *main; /* the root of the main file, while that is being read */
    bool expands;                 /* environment = true */

    /* Where the reader is now. */
    const char *file;     /* as messages name it */
    const char *endpoint; /* as messages name it, or NULL outside one */
    struct draft *draft;
};

/* A default or an entry of a list file is not from the file that the reader is in. */
const char *reader_file_of(const struct reader *reader, const config_setting_t *setting);
struct place reader_place(const struct reader *reader, const config_setting_t *setting);

/* These add an error or a warning at `setting`, led by the name of its key. */
void reader_report(struct reader *reader, const config_setting_t *setting, const char *format, ...)
    PRINTF_LIKE(3);
void reader_warn(struct reader *reader, const config_setting_t *setting, const char *format, ...)
    PRINTF_LIKE(3);

/*
 * A default is read into a field only once. The first function notes the field if the setting is
 * part of the defaults. The second copies it from there, if it has been noted.
 */
void reader_remember(struct reader *reader, const config_setting_t *setting, const void *field,
                     size_t size);
bool reader_recall(const config_setting_t *setting, void *field, size_t size);

/* Where the relative path in `setting` starts. Returns a string to free, or NULL on an error. */
char *reader_directory(struct reader *reader, const config_setting_t *setting);

/* `path` made absolute. Returns a string to free, or NULL on an error. */
char *reader_path(struct reader *reader, const config_setting_t *setting, const char *path);

/* What messages call a draft that has a name or a listener, and a line of it. */
const char *draft_label(const struct draft *draft);
struct place draft_place(const struct draft *draft, unsigned line);
