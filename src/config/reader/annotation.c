#include "config/reader/annotation.h"

#include <stdlib.h>

static void destroy(void *hook)
{
    struct annotation *annotation = hook;

    free(annotation->written);
    free(annotation->field);
    free(annotation);
}

void annotation_init_tree(config_t *tree)
{
    config_init(tree);
    config_set_destructor(tree, destroy);
}

struct annotation *annotation_make(struct errors *errors, const config_setting_t *setting)
{
    if (!config_setting_get_hook(setting))
        config_setting_set_hook((config_setting_t *)setting, calloc(1, sizeof(struct annotation)));
    return errors_allocated(errors, config_setting_get_hook(setting));
}

const struct annotation *annotation_of(const config_setting_t *setting)
{
    static const struct annotation none;

    return config_setting_get_hook(setting) ? config_setting_get_hook(setting) : &none;
}

bool annotation_set_file(struct errors *errors, config_t *tree, const char *file)
{
    struct annotation *annotation = annotation_make(errors, config_root_setting(tree));

    if (annotation)
        annotation->file = file;
    return annotation;
}
