/* filter.bpf.c as an ELF object. The build writes the definitions. */
#pragma once

#include <stddef.h>

extern const unsigned char offload_object[];
extern const size_t offload_object_size;
