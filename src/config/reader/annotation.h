/* What the reader knows about a setting, beside what libconfig does. It lives as long as the tree.
 */
#pragma once

#include "config/reader/errors.h"

#include <libconfig.h>

struct annotation {
    const char *file; /* of the root: the file of the whole tree, as messages name it */
    char *written;    /* of a string in which a variable was expanded: the string before that */
    bool is_reported; /* its expansion failed, so nothing more is said about it */
    void *field;      /* of a default: a copy of what it was read into, which owns nothing */
};

/* As config_init, for a tree that can have annotations. Call config_destroy afterwards. */
void annotation_init_tree(config_t *tree);

/* The annotation of a setting, which is made if it has none. NULL when out of memory. */
struct annotation *annotation_make(struct errors *errors, const config_setting_t *setting);

/* Never NULL. */
const struct annotation *annotation_of(const config_setting_t *setting);

/* Names the file of the tree, whose name must outlast it. Returns false when out of memory. */
bool annotation_set_file(struct errors *errors, config_t *tree, const char *file);
