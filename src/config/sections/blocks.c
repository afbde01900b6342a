#include "config/sections/blocks.h"

#include "config/value.h"

#include <errno.h>

static bool add_block(struct reader *reader, const config_setting_t *setting, struct cidr_set *set)
{
    const char *text = value_string(reader, setting, "an address or a block, as in \"10.0.0.0/8\"");
    const char *why;

    if (!text)
        return false;
    int error = cidr_set_add(set, text, &why);
    if (error == -ENOMEM)
        reader->problems.out_of_memory = true;
    else if (error)
        reader_report(reader, setting, "\"%.200s\": %s", text, why);
    return !error;
}

bool blocks_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
                 void *field)
{
    struct cidr_set **set = field;
    unsigned count = value_length(setting);
    unsigned right = 0;

    if (count < key->min) {
        reader_report(reader, setting,
                      "an empty list would refuse every client; add an address or a block, or "
                      "remove the key");
        return false;
    }
    if (count == 0)
        return true;
    *set = problems_allocated(&reader->problems, cidr_set_create());
    for (unsigned i = 0; i < count && !problems_full(&reader->problems); i++)
        right += add_block(reader, value_element(setting, i), *set);
    if (right < count)
        return false;
    return cidr_set_seal(*set) == 0 || problems_allocated(&reader->problems, NULL);
}
