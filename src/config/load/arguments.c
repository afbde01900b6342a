#include "config/load/arguments.h"

static bool add_string(config_setting_t *parent, const char *name, const char *value)
{
    config_setting_t *setting = config_setting_add(parent, name, CONFIG_TYPE_STRING);

    return setting && config_setting_set_string(setting, value);
}

bool arguments_add(config_setting_t *root, const struct config_arguments *arguments)
{
    config_setting_t *group = config_setting_add(root, "endpoints", CONFIG_TYPE_GROUP);

    if (!group || !add_string(group, "listen", arguments->listen) ||
        !add_string(group, "protocol", arguments->udp ? "udp" : "tcp"))
        return false;
    if (arguments->metrics && !add_string(root, "metrics", arguments->metrics))
        return false;
    if (arguments->forward_count == 0) {
        config_setting_t *echo = config_setting_add(group, "echo", CONFIG_TYPE_BOOL);
        return echo && config_setting_set_bool(echo, true);
    }

    config_setting_t *forward = config_setting_add(group, "forward", CONFIG_TYPE_LIST);
    for (size_t i = 0; forward && i < arguments->forward_count; i++) {
        if (!add_string(forward, NULL, arguments->forward[i]))
            return false;
    }
    return forward;
}
