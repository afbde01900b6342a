/* Every test runs in a process of its own. CK_RUN_SUITE=name picks a suite. */
#pragma once

#include <check.h>
#include <stddef.h>

/* `tests` ends with NULL. */
void unit_register(const char *name, const TTest *const *tests);

/* Ends a test file, naming its suite and listing its tests. */
#define UNIT_SUITE(name, ...)                                                                      \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        unit_register(#name, (const TTest *const[]){__VA_ARGS__, NULL});                           \
    }                                                                                              \
    _Static_assert(sizeof #name > 1, "a suite needs a name")
