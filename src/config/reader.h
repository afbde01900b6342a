/* The state of one load, shared by the files under this folder and by nothing else. */
#pragma once

#include "config/config.h"
#include "config/errors.h"
#include "config/schema.h"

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

    /* Where the reader is now. */
    const char *file;     /* as messages name it */
    const char *endpoint; /* as messages name it, or NULL outside one */
    struct draft *draft;
};

struct place reader_place(const struct reader *reader, const config_setting_t *setting);

/* These add an error or a warning at `setting`, led by the name of its key. */
void reader_report(struct reader *reader, const config_setting_t *setting, const char *format, ...)
    PRINTF_LIKE(3);
void reader_warn(struct reader *reader, const config_setting_t *setting, const char *format, ...)
    PRINTF_LIKE(3);

/* Where the relative path in `setting` starts. Returns a string to free, or NULL on an error. */
char *reader_directory(struct reader *reader, const config_setting_t *setting);

/* `path` made absolute. Returns a string to free, or NULL on an error. */
char *reader_path(struct reader *reader, const config_setting_t *setting, const char *path);

/* What messages call a draft that has a name or a listener, and a line of it. */
const char *draft_label(const struct draft *draft);
struct place draft_place(const struct draft *draft, unsigned line);
