/* Checks across endpoints: repeated names, clashing listeners and forwarding loops. */
#pragma once

#include "config/reader/reader.h"

/* Takes incomplete drafts too, so that one run finds every error. */
void validate_conflicts(struct reader *reader);
