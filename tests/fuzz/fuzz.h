/* What the libFuzzer targets share. Each defines LLVMFuzzerTestOneInput and fuzz_prepare. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* The linker sends the calls of NAME to WRAP(NAME), if module.am lists it. */
#define WRAP(type, name, ...)                                                                      \
    type __real_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__);                                                               \
    type __wrap_##name(__VA_ARGS__)

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Runs once, before the first input. `program` is the path of the target itself. */
void fuzz_prepare(const char *program);

/* Adds an input to the corpus in $ARKNET_CORPUS. There is none when an input is being replayed. */
void fuzz_seed(const void *bytes, size_t size);
void fuzz_seed_text(const char *text);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* A copy to free, with nothing after it, so that reading one byte too many is caught. */
void *fuzz_copy(const void *bytes, size_t size);

/* Whether `text` is JSON that is safe for a terminal. */
bool fuzz_json_is_plain(const char *text);

/* Whether there are lines, each of which ends in a newline and is safe for a terminal. */
bool fuzz_lines_are_plain(const char *lines);
