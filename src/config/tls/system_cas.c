#include "config/tls/system_cas.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define NO_CAS "the system has no CAs"

/* The store holds what was in the default file, which may be only revocation lists. */
static bool store_has_ca(X509_STORE *store)
{
    const STACK_OF(X509_OBJECT) *objects = X509_STORE_get0_objects(store);

    for (int i = 0; i < sk_X509_OBJECT_num(objects); i++) {
        if (X509_OBJECT_get_type(sk_X509_OBJECT_value(objects, i)) == X509_LU_X509)
            return true;
    }
    return false;
}

/* OpenSSL finds a CA in a directory only by the hash of its name, as in 5ed36f99.0. */
static bool directory_has_ca(const char *path)
{
    DIR *directory = opendir(path);
    bool found = false;

    if (!directory)
        return false;
    for (const struct dirent *entry; !found && (entry = readdir(directory));) {
        const char *name = entry->d_name;
        struct stat status;

        found = strspn(name, "0123456789abcdef") == 8 && strcmp(name + 8, ".0") == 0 &&
                fstatat(dirfd(directory), name, &status, 0) == 0 && status.st_size > 0;
    }
    closedir(directory);
    return found;
}

static bool default_directories_have_ca(void)
{
    const char *list = secure_getenv(X509_get_default_cert_dir_env());

    if (!list)
        list = X509_get_default_cert_dir();
    while (*(list += strspn(list, ":"))) {
        int length = (int)strcspn(list, ":");
        char path[PATH_MAX];

        if (snprintf(path, sizeof path, "%.*s", length, list) == length && directory_has_ca(path))
            return true;
        list += length;
    }
    return false;
}

/* Reading them takes tens of milliseconds, so endpoints share them. */
bool system_cas_trust(struct reader *reader, const config_setting_t *setting, SSL_CTX *context)
{
    if (!reader->system_cas) {
        reader->system_cas = X509_STORE_new();
        if (!reader->system_cas || !X509_STORE_set_default_paths(reader->system_cas)) {
            reader->errors.out_of_memory = true;
            return false;
        }
        reader->lacks_system_cas =
            !store_has_ca(reader->system_cas) && !default_directories_have_ca();
    }
    if (reader->lacks_system_cas && !errors_have(&reader->warnings, NO_CAS))
        reader_warn(reader, setting,
                    NO_CAS ", so no upstream can be verified; install the "
                           "ca-certificates package, or set ca = \"FILE\"; in this group");
    SSL_CTX_set1_cert_store(context, reader->system_cas);
    return true;
}
