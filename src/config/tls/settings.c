#include "config/tls/settings.h"

#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/tls/ciphers.h"
#include "config/tls/context.h"
#include "config/tls/names.h"
#include "config/tls/pem.h"
#include "config/tls/revocation.h"
#include "config/tls/system_cas.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

#define TLS_WANTED "a group, as in { certificate = \"chain.pem\"; key = \"key.pem\"; }"
#define ALPN_WANTED "a protocol's name or a list of them, as in [\"h2\", \"http/1.1\"]"

const char *tls_read_protocol(struct reader *reader, const config_setting_t *setting)
{
    const char *name = value_string(reader, setting, ALPN_WANTED);

    if (!name)
        return NULL;
    if (!*name || strlen(name) > UINT8_MAX)
        reader_report(reader, setting, "%s; use 1 to %d bytes", *name ? "too long" : "empty",
                      UINT8_MAX);
    /* Other programs write the list as "h2,http/1.1", which here would match no client. */
    else if (strpbrk(name, ", "))
        value_mismatch(reader, setting, ALPN_WANTED);
    else
        return name;
    return NULL;
}

static bool add_protocol(struct reader *reader, const config_setting_t *setting,
                         struct config_bytes *alpn)
{
    const char *name = tls_read_protocol(reader, setting);

    if (!name)
        return false;
    size_t length = strlen(name);
    char *bytes =
        errors_allocated(&reader->errors, reallocarray(alpn->bytes, alpn->size + length + 2, 1));
    if (!bytes)
        return false;
    bytes[alpn->size] = (char)length;
    memcpy(bytes + alpn->size + 1, name, length + 1);
    alpn->bytes = bytes;
    alpn->size += 1 + length;
    return true;
}

static bool read_alpn(struct reader *reader, const config_setting_t *setting,
                      struct config_bytes *alpn)
{
    unsigned count = value_length(setting);
    bool right = true;

    if (count == 0)
        return value_mismatch(reader, setting, ALPN_WANTED);
    if (count > BOUND_PROTOCOLS) {
        reader_report(reader, setting, "too many protocols; use at most %d", BOUND_PROTOCOLS);
        return false;
    }
    for (unsigned i = 0; i < count; i++)
        right &= add_protocol(reader, value_element(setting, i), alpn);
    return right;
}

static bool report_no_context(struct reader *reader, const config_setting_t *setting)
{
    reader_report(reader, setting, "OpenSSL cannot start: %s; check the system's openssl.cnf",
                  pem_take_reason());
    return false;
}

static bool read_certificate(struct reader *reader, const struct key *key,
                             const config_setting_t *group, bool is_first,
                             struct certificate_config *certificate)
{
    struct tls_keys keys = {.min_version = MIN_VERSION_UNSET};
    struct config_bytes alpn = {0};

    if (!config_setting_is_group(group))
        return value_mismatch(reader, group, TLS_WANTED);
    if (!schema_read(reader, key->members, group, &keys))
        return false;
    if (!keys.certificate) {
        reader_report(reader, group, "no certificate; add certificate = \"FILE\";");
        return false;
    }

    bool right = !keys.alpn || read_alpn(reader, keys.alpn, &alpn);
    certificate->context = tls_context_for_clients(&alpn);
    free(alpn.bytes);
    if (!certificate->context)
        return report_no_context(reader, group);
    right &= ciphers_apply(reader, &keys, certificate->context);
    right &= certificate_load(reader, keys.certificate, keys.key, certificate);
    if (keys.ca)
        right &= tls_context_trust(reader, keys.ca, certificate->context, true);
    if (keys.crl)
        right &= revocation_require(reader, &keys, certificate->context);
    /* The others have the same files. */
    if (right && is_first)
        revocation_warn(reader, &keys);
    return right;
}

static const char *path_of(const config_setting_t *group, const char *key)
{
    const char *path = "";

    config_setting_lookup_string(group, key, &path);
    return path;
}

/* A client picks its certificate by the name that it sends, so it could pick the least guarded. */
static bool check_same(struct reader *reader, const config_setting_t *setting, const char *key)
{
    for (unsigned i = 1; i < value_length(setting); i++) {
        if (strcmp(path_of(value_element(setting, 0), key),
                   path_of(value_element(setting, i), key)) != 0) {
            reader_report(
                reader, value_element(setting, i),
                "%s differs from the first certificate's, and a client could get past it by "
                "asking for another name; give each the same, or use two endpoints",
                key);
            return false;
        }
    }
    return true;
}

bool tls_read(struct reader *reader, const struct key *key, const config_setting_t *setting,
              void *field)
{
    struct tls_config *tls = field;
    struct errors *errors = &reader->errors;
    unsigned count = value_length(setting);
    bool right = true;

    if (count == 0)
        return value_mismatch(reader, setting, TLS_WANTED);
    if (count > BOUND_CERTIFICATES) {
        reader_report(reader, setting, "too many certificates; use at most %d", BOUND_CERTIFICATES);
        return false;
    }
    tls->certificates = errors_allocated(errors, calloc(count, sizeof *tls->certificates));
    if (!tls->certificates)
        return false;
    tls->count = count;
    for (unsigned i = 0; i < count && !errors_full(errors); i++)
        right &=
            read_certificate(reader, key, value_element(setting, i), i == 0, &tls->certificates[i]);
    if (right && !errors_full(errors))
        errors->out_of_memory |= !tls_index_names(tls);
    ERR_clear_error();
    return right && check_same(reader, setting, "client_ca") && check_same(reader, setting, "crl");
}

/* Neither SNI nor certificates have a trailing dot, so it is dropped. */
static bool read_server_name(struct reader *reader, const config_setting_t *setting, char **name)
{
    const char *text = value_string(reader, setting, "a host name or an IP address, in quotes");
    struct in6_addr ip;

    if (!text)
        return false;
    bool is_ip = inet_pton(AF_INET, text, &ip) == 1 || inet_pton(AF_INET6, text, &ip) == 1;
    const char *why = is_ip ? NULL : value_refuse_server_name(text);
    if (why) {
        reader_report(reader, setting, "\"%.200s\": %s", text, why);
        return false;
    }
    size_t length = strlen(text);
    *name = strndup(text, length - (text[length - 1] == '.'));
    return errors_allocated(&reader->errors, *name);
}

static bool read_trust(struct reader *reader, const config_setting_t *setting,
                       const struct tls_keys *keys, SSL_CTX *context)
{
    if (keys->verify)
        return keys->ca ? tls_context_trust(reader, keys->ca, context, false)
                        : system_cas_trust(reader, setting, context);
    SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    if (keys->ca)
        reader_report(reader, keys->ca, "has no use with verify = false; keep one of the two");
    return !keys->ca;
}

static bool read_upstream_keys(struct reader *reader, const config_setting_t *setting,
                               const struct tls_keys *keys, struct certificate_config *own,
                               char **server_name)
{
    bool right = read_trust(reader, setting, keys, own->context);

    right &= ciphers_apply(reader, keys, own->context);
    if (keys->server_name)
        right &= read_server_name(reader, keys->server_name, server_name);
    if (keys->certificate)
        return certificate_load(reader, keys->certificate, keys->key, own) && right;
    if (keys->key)
        reader_report(reader, keys->key, "has no use alone; add certificate = \"FILE\";");
    return right && !keys->key;
}

/* TLS in which arknetd is the client. For `false` it makes no context. */
static bool read_towards_upstream(struct reader *reader, const struct key *key,
                                  const config_setting_t *setting, struct certificate_config *own,
                                  char **server_name)
{
    struct tls_keys keys = {.min_version = MIN_VERSION_UNSET, .verify = true};

    if (config_setting_type(setting) == CONFIG_TYPE_BOOL) {
        if (!config_setting_get_bool(setting))
            return true;
    } else if (!config_setting_is_group(setting)) {
        return value_mismatch(reader, setting, "true, or a group as in { ca = \"ca.pem\"; }");
    } else if (!schema_read(reader, key->members, setting, &keys)) {
        return false;
    }

    own->context = tls_context_for_upstreams();
    if (!own->context)
        return report_no_context(reader, setting);
    bool right = read_upstream_keys(reader, setting, &keys, own, server_name);
    ERR_clear_error();
    return right;
}

bool tls_read_upstream(struct reader *reader, const struct key *key,
                       const config_setting_t *setting, void *field)
{
    struct upstream_tls_config *tls = field;

    return read_towards_upstream(reader, key, setting, &tls->own, &tls->server_name);
}

bool tls_read_check(struct reader *reader, const struct key *key, const config_setting_t *setting,
                    void *field)
{
    struct probe_config *probe = field;
    struct certificate_config own = {0};
    bool right = read_towards_upstream(reader, key, setting, &own, &probe->tls_server_name);

    probe->has_tls_key = true;
    probe->tls = own.context;
    probe->skips_verification =
        own.context && SSL_CTX_get_verify_mode(own.context) == SSL_VERIFY_NONE;
    free(own.path);
    return right;
}
