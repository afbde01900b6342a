/* The key defaults: endpoint keys for every endpoint that does not set them. */
#pragma once

#include "config/reader/reader.h"

/* Reads the defaults of the main file, wherever they stand in it, unless that has been done. */
void defaults_load(struct reader *reader);
key_read_fn defaults_read;

/* Reads reader->draft from the keys of `group` and from those defaults that fit the endpoint. */
void defaults_read_endpoint(struct reader *reader, const config_setting_t *group);
