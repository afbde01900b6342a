#include "config/tls/revocation.h"

#include "config/tls/pem.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <time.h>

enum {
    CA_LEVELS = 16 /* CAs that have signed one another have no top */
};

static bool has_expired(const X509_CRL *list)
{
    const ASN1_TIME *end = X509_CRL_get0_nextUpdate(list);

    return end && X509_cmp_current_time(end) <= 0;
}

static bool has_begun(const X509_CRL *list)
{
    return X509_cmp_current_time(X509_CRL_get0_lastUpdate(list)) < 0;
}

static bool is_current(const X509_CRL *list)
{
    return has_begun(list) && !has_expired(list);
}

static bool is_about_a_list(int error)
{
    static const int errors[] = {
        X509_V_ERR_UNABLE_TO_GET_CRL,     X509_V_ERR_UNABLE_TO_GET_CRL_ISSUER,
        X509_V_ERR_CRL_SIGNATURE_FAILURE, X509_V_ERR_CRL_NOT_YET_VALID,
        X509_V_ERR_CRL_HAS_EXPIRED,       X509_V_ERR_KEYUSAGE_NO_CRL_SIGN,
        X509_V_ERR_DIFFERENT_CRL_SCOPE};

    for (size_t i = 0; i < ARRAY_LENGTH(errors); i++)
        if (error == errors[i])
            return true;
    return false;
}

/* A chain may end at an intermediate CA, whose issuer is not there to vouch for a list. */
static int excuse_top(int passed, X509_STORE_CTX *check)
{
    if (passed || !is_about_a_list(X509_STORE_CTX_get_error(check)) ||
        X509_STORE_CTX_get_error_depth(check) < sk_X509_num(X509_STORE_CTX_get0_chain(check)) - 1)
        return passed;
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return 1;
}

/* Returns the top of the verified chain, which is in the store, or NULL. */
static X509 *verify_chain(X509_STORE_CTX *check, STACK_OF(X509_CRL) * lists)
{
    X509_STORE_CTX_set0_crls(check, lists);
    X509_STORE_CTX_set_flags(check, X509_V_FLAG_PARTIAL_CHAIN | X509_V_FLAG_CRL_CHECK |
                                        X509_V_FLAG_CRL_CHECK_ALL);
    X509_STORE_CTX_set_verify_cb(check, excuse_top);
    /* What was excused must not stay in the queue, where it would fail the handshake. */
    ERR_set_mark();
    int verdict = X509_verify_cert(check);
    ERR_pop_to_mark();
    if (verdict <= 0)
        return NULL;

    const STACK_OF(X509) *chain = X509_STORE_CTX_get0_chain(check);
    return sk_X509_value(chain, sk_X509_num(chain) - 1);
}

/* OpenSSL stops at the first trusted CA, which another CA of client_ca may have revoked. */
static int verify_client(X509_STORE_CTX *check, void *lists)
{
    X509 *top = verify_chain(check, lists);
    X509 *below = NULL;

    for (int i = 0; i < CA_LEVELS && top && top != below && X509_self_signed(top, 0) != 1; i++) {
        X509_STORE_CTX *above = X509_STORE_CTX_new();
        bool ready =
            above && X509_STORE_CTX_init(above, X509_STORE_CTX_get0_store(check), top, NULL);

        below = top;
        top = ready ? verify_chain(above, lists) : NULL;
        if (!top)
            X509_STORE_CTX_set_error(check, ready ? X509_STORE_CTX_get_error(above)
                                                  : X509_V_ERR_OUT_OF_MEM);
        X509_STORE_CTX_free(above);
    }
    return top != NULL;
}

/*
 * Resuming verifies nothing. A session resumes only in the id context in which it began, so each
 * list that begins or expires sends every client through a full handshake.
 * NOLINTNEXTLINE(readability-non-const-parameter) */
static int outdate_sessions(SSL *ssl, int *alert, void *lists)
{
    int changes = 0;

    (void)alert;
    for (int i = 0; i < sk_X509_CRL_num(lists); i++)
        changes +=
            has_begun(sk_X509_CRL_value(lists, i)) + has_expired(sk_X509_CRL_value(lists, i));
    return SSL_set_session_id_context(ssl, (const unsigned char *)&changes, sizeof changes)
               ? SSL_CLIENT_HELLO_SUCCESS
               : SSL_CLIENT_HELLO_ERROR;
}

static int lists_index = -1;

static void free_lists(void *context, void *lists, CRYPTO_EX_DATA *data, int index, long number,
                       void *argument)
{
    (void)context;
    (void)data;
    (void)index;
    (void)number;
    (void)argument;
    sk_X509_CRL_pop_free(lists, X509_CRL_free);
}

static void register_lists_index(void)
{
    lists_index = SSL_CTX_get_ex_new_index(0, NULL, NULL, NULL, free_lists);
}

static bool has_lists_index(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, register_lists_index);
    return lists_index >= 0;
}

/* Returns the context's own stack, or NULL when out of memory. */
static STACK_OF(X509_CRL) * keep_lists(SSL_CTX *context, const STACK_OF(X509_CRL) * lists)
{
    STACK_OF(X509_CRL) *kept = sk_X509_CRL_dup(lists);

    if (!kept || !has_lists_index() || !SSL_CTX_set_ex_data(context, lists_index, kept)) {
        sk_X509_CRL_free(kept);
        return NULL;
    }
    for (int i = 0; i < sk_X509_CRL_num(kept); i++)
        X509_CRL_up_ref(sk_X509_CRL_value(kept, i));
    return kept;
}

/* OpenSSL would take a delta list for the newest full one, and forget what that one revokes. */
static bool are_full(struct reader *reader, const struct pem *pem, const STACK_OF(X509_CRL) * lists)
{
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        if (X509_CRL_get_ext_by_NID(sk_X509_CRL_value(lists, i), NID_delta_crl, -1) >= 0) {
            reader_report(reader, pem->setting,
                          "list %d in \"%.400s\" is a delta list, which names only the latest "
                          "revocations; give only the full list of each CA",
                          i + 1, pem->path);
            return false;
        }
    }
    return true;
}

bool revocation_is_required(const SSL_CTX *context)
{
    return has_lists_index() && SSL_CTX_get_ex_data(context, lists_index);
}

bool revocation_require(struct reader *reader, const struct tls_keys *keys, SSL_CTX *context)
{
    struct pem pem = {0};

    if (!keys->ca) {
        reader_report(reader, keys->crl, "has no use alone; add client_ca = \"FILE\";");
        return false;
    }
    const STACK_OF(X509_CRL) *lists =
        pem_open(reader, keys->crl, &pem) ? pem_lists(reader, &pem) : NULL;
    STACK_OF(X509_CRL) *kept = lists && are_full(reader, &pem, lists)
                                   ? errors_allocated(&reader->errors, keep_lists(context, lists))
                                   : NULL;

    pem_close(&pem);
    if (!kept)
        return false;
    SSL_CTX_set_cert_verify_callback(context, verify_client, kept);
    SSL_CTX_set_client_hello_cb(context, outdate_sessions, kept);
    return true;
}

static bool is_superseded(const X509_CRL *list, const STACK_OF(X509_CRL) * lists)
{
    for (int i = 0; i < sk_X509_CRL_num(lists); i++)
        if (X509_CRL_cmp(list, sk_X509_CRL_value(lists, i)) == 0 &&
            is_current(sk_X509_CRL_value(lists, i)))
            return true;
    return false;
}

static void warn_of_dates(struct reader *reader, const struct pem *pem,
                          const STACK_OF(X509_CRL) * lists)
{
    for (int i = 0; i < sk_X509_CRL_num(lists) && !errors_full(&reader->warnings); i++) {
        const X509_CRL *list = sk_X509_CRL_value(lists, i);
        bool expired = has_expired(list);
        struct tm fields = {0};
        char issuer[200];
        char date[32];

        if (is_current(list) || is_superseded(list, lists))
            continue;
        ASN1_TIME_to_tm(expired ? X509_CRL_get0_nextUpdate(list) : X509_CRL_get0_lastUpdate(list),
                        &fields);
        strftime(date, sizeof date, "%F %T UTC", &fields);
        reader_warn(reader, pem->setting,
                    "the list of %s in \"%.400s\" %s %s, so the clients of that CA are refused; %s",
                    X509_NAME_oneline(X509_CRL_get_issuer(list), issuer, sizeof issuer) ? issuer
                                                                                        : "a CA",
                    pem->path, expired ? "expired on" : "is not valid before", date,
                    expired ? "get a new list" : "check the clock");
    }
}

static bool has_list(const X509 *ca, const STACK_OF(X509_CRL) * lists)
{
    for (int i = 0; i < sk_X509_CRL_num(lists); i++) {
        X509_CRL *list = sk_X509_CRL_value(lists, i);

        if (X509_NAME_cmp(X509_get_subject_name(ca), X509_CRL_get_issuer(list)) == 0 &&
            X509_CRL_verify(list, X509_get0_pubkey(ca)) == 1)
            return true;
    }
    return false;
}

/* Only for the first, as client_ca may be a bundle of hundreds. */
static void warn_of_missing_list(struct reader *reader, const struct pem *pem,
                                 const STACK_OF(X509_CRL) * lists, const STACK_OF(X509) * cas)
{
    for (int i = 0; i < sk_X509_num(cas); i++) {
        X509 *ca = sk_X509_value(cas, i);
        char name[200];

        if (X509_check_ca(ca) && !has_list(ca, lists))
            return reader_warn(
                reader, pem->setting,
                "\"%.400s\" has no list signed by %s, so the clients of that CA are refused; add "
                "its list, or take it out of client_ca",
                pem->path,
                X509_NAME_oneline(X509_get_subject_name(ca), name, sizeof name) ? name : "a CA");
    }
}

void revocation_warn(struct reader *reader, const struct tls_keys *keys)
{
    struct pem ca = {0};
    struct pem crl = {0};

    if (keys->ca && pem_open(reader, keys->ca, &ca) &&
        (!keys->crl || pem_open(reader, keys->crl, &crl))) {
        const STACK_OF(X509_CRL) *lists = keys->crl ? pem_lists(reader, &crl) : NULL;

        if (pem_has_lists(&ca) && ca.file != crl.file)
            reader_warn(reader, keys->ca,
                        "the revocation list in \"%.400s\" is ignored; name its file in tls.crl, "
                        "which may be this same file",
                        ca.path);
        if (lists) {
            warn_of_dates(reader, &crl, lists);
            warn_of_missing_list(reader, &crl, lists, pem_certificates(reader, &ca));
        }
    }
    pem_close(&ca);
    pem_close(&crl);
}
