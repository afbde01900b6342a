#include "config/tls/names.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    KEY_KINDS_MAX = 16
};

/* Goes through the names of one certificate. The visit fails if `take` does, or memory runs out. */
struct visit {
    bool (*take)(const struct visit *visit, const char *name);
    const struct tls_config *tls;
    size_t index;
};

static bool visit_text(const struct visit *visit, const ASN1_STRING *name)
{
    unsigned char *text;
    int length = ASN1_STRING_to_UTF8(&text, name);

    if (length < 0)
        return ERR_GET_REASON(ERR_peek_last_error()) != ERR_R_MALLOC_FAILURE;
    bool right =
        length == 0 || strlen((char *)text) != (size_t)length || visit->take(visit, (char *)text);
    OPENSSL_free(text);
    return right;
}

/* A client that connects to an address sends no name, but addresses tell what belongs together. */
static bool visit_address(const struct visit *visit, const ASN1_OCTET_STRING *address)
{
    int size = ASN1_STRING_length(address);
    char text[INET6_ADDRSTRLEN];

    if (size != sizeof(struct in_addr) && size != sizeof(struct in6_addr))
        return true;
    inet_ntop(size == sizeof(struct in_addr) ? AF_INET : AF_INET6, ASN1_STRING_get0_data(address),
              text, sizeof text);
    return visit->take(visit, text);
}

static bool visit_names(const struct visit *visit)
{
    const X509 *own = SSL_CTX_get0_certificate(visit->tls->certificates[visit->index].context);
    int found;
    GENERAL_NAMES *others = X509_get_ext_d2i(own, NID_subject_alt_name, &found, NULL);
    bool has_dns_name = false;
    bool right = others || found < 0;

    for (int i = 0; i < sk_GENERAL_NAME_num(others); i++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(others, i);

        if (name->type == GEN_DNS) {
            has_dns_name = true;
            right &= visit_text(visit, name->d.dNSName);
        } else if (name->type == GEN_IPADD) {
            right &= visit_address(visit, name->d.iPAddress);
        }
    }
    GENERAL_NAMES_free(others);

    /* The common name counts only without DNS names, as it does for a client that verifies. */
    const X509_NAME *subject = X509_get_subject_name(own);
    int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (has_dns_name || common < 0)
        return right;
    return right &&
           visit_text(visit, X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common)));
}

static bool add_name(const struct visit *visit, const char *name)
{
    return name_map_add(visit->tls->names, name, visit->index) != -ENOMEM;
}

/* Until they are packed, the defaults are a flag for each certificate. */
static bool mark_defaults(const struct visit *visit, const char *name)
{
    struct name_matches found = name_map_find(visit->tls->names, name);

    for (size_t i = 0; i < found.exact.count; i++)
        visit->tls->defaults.values[found.exact.values[i]] = 1;
    for (size_t i = 0; i < found.wildcard.count; i++)
        visit->tls->defaults.values[found.wildcard.values[i]] = 1;
    return true;
}

bool tls_index_names(struct tls_config *tls)
{
    struct name_values *defaults = &tls->defaults;

    tls->names = name_map_create();
    *defaults = (struct name_values){calloc(tls->count, sizeof *defaults->values), 1};
    if (!tls->names || !defaults->values)
        return false;
    /* A lone certificate serves every name. */
    if (tls->count == 1)
        return true;
    for (size_t i = 0; i < tls->count; i++)
        if (!visit_names(&(struct visit){add_name, tls, i}))
            return false;
    if (!visit_names(&(struct visit){mark_defaults, tls, 0}))
        return false;
    defaults->values[0] = 0;
    for (size_t i = 1; i < tls->count; i++)
        if (defaults->values[i])
            defaults->values[defaults->count++] = i;
    return true;
}

static bool is_never_chosen(const struct visit *visit, const char *name)
{
    SSL_CTX *contexts[KEY_KINDS_MAX];
    size_t count = tls_config_contexts(visit->tls, name, contexts, KEY_KINDS_MAX);

    for (size_t i = 0; i < count; i++)
        if (contexts[i] == visit->tls->certificates[visit->index].context)
            return false;
    return true;
}

bool tls_is_superseded(const struct tls_config *tls, size_t index)
{
    struct visit visit = {is_never_chosen, tls, index};
    bool superseded = tls->certificates[index].expires <= time(NULL) &&
                      is_never_chosen(&visit, "") && visit_names(&visit);

    ERR_clear_error();
    return superseded;
}
