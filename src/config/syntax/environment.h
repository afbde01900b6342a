/* The key environment: variables in strings. */
#pragma once

#include "config/reader/reader.h"

/* Expands every string of a file that has just been parsed, if the main file asks for that. */
void environment_expand(struct reader *reader, config_setting_t *root);

/* Only checks the key's value, which has had its effect by then. */
key_read_fn environment_read;
