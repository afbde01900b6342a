/*
 * Shows ThreadSanitizer the atomic operations by which OpenSSL 3.4 and later publish the entries of
 * their hash tables, which are read without a lock. The library is not instrumented, so the
 * sanitizer would see the memcpy and the memcmp of a key, and nothing that orders the two. A
 * suppression would also hide real races on objects of OpenSSL.
 */
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>
#include <stdint.h>

#pragma weak __tsan_acquire
#pragma weak __tsan_release

static int (*real_load)(uint64_t *place, uint64_t *value, void *lock);
static int (*real_store)(uint64_t *place, uint64_t value, void *lock);

__attribute__((constructor)) static void find_real_functions(void)
{
    real_load = (__typeof__(real_load))dlsym(RTLD_NEXT, "CRYPTO_atomic_load");
    real_store = (__typeof__(real_store))dlsym(RTLD_NEXT, "CRYPTO_atomic_store");
}

int CRYPTO_atomic_load(uint64_t *place, uint64_t *value, void *lock)
{
    int result = real_load(place, value, lock);

    if (__tsan_acquire)
        __tsan_acquire(place);
    return result;
}

int CRYPTO_atomic_store(uint64_t *place, uint64_t value, void *lock)
{
    if (__tsan_release)
        __tsan_release(place);
    return real_store(place, value, lock);
}
