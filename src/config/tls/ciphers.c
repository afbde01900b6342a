#include "config/tls/ciphers.h"

#include "config/reader/value.h"

#include <stdio.h>
#include <string.h>

#define CIPHERS_WANTED "OpenSSL's list in quotes, as in \"ECDHE+AESGCM:TLS_AES_256_GCM_SHA384\""
#define SEPARATORS ":, ;"

/* Names, each led by a colon. No name grows by its translation, so a whole string fits. */
struct name_list {
    char text[BOUND_STRING_BYTES + 16];
    size_t length;
};

/* OpenSSL takes the suites of TLS 1.3 in a list of their own, which knows no operators. */
struct cipher_lists {
    struct name_list old;
    struct name_list wanted;
    struct name_list unwanted;
    bool selects_old;
};

static void append(struct name_list *list, const char *sign, int sign_length, const char *name)
{
    snprintf(list->text + list->length, sizeof list->text - list->length, ":%.*s%s", sign_length,
             sign, name);
    list->length += strlen(list->text + list->length);
}

static bool contains(const struct name_list *list, const char *name)
{
    size_t length = strlen(name);

    for (const char *at = list->text; (at = strstr(at, name)); at += length)
        if (at[length] == ':' || !at[length])
            return true;
    return false;
}

/* Of OpenSSL's names, only those of TLS 1.3 have the form of the standard's. */
static bool is_standard_name(const char *name)
{
    return strncmp(name, "TLS_", strlen("TLS_")) == 0;
}

static bool sort_word(struct reader *reader, const config_setting_t *setting, SSL_CTX *context,
                      const char *word, struct cipher_lists *lists)
{
    int sign_length = strchr("!-+", *word) != NULL;
    const char *name = word + sign_length;

    if (is_standard_name(name) && strcmp(name = OPENSSL_cipher_name(name), "(NONE)") == 0) {
        reader_report(reader, setting,
                      "unknown suite \"%.200s\"; openssl ciphers -stdname lists the names", word);
        return false;
    }
    if (is_standard_name(name)) {
        append(*word == '!' || *word == '-' ? &lists->unwanted : &lists->wanted, "", 0, name);
        return true;
    }
    append(&lists->old, word, sign_length, name);
    if (sign_length > 0 || *word == '@')
        return true;
    lists->selects_old = true;
    /* OpenSSL skips it in silence. Published lists name ciphers that some builds lack. */
    if (!SSL_CTX_set_cipher_list(context, name))
        reader_warn(reader, setting,
                    "\"%.200s\" selects no cipher; remove it, or see openssl ciphers for the names",
                    word);
    return true;
}

static bool sort_words(struct reader *reader, const config_setting_t *setting, SSL_CTX *context,
                       struct cipher_lists *lists)
{
    const char *text = value_string(reader, setting, CIPHERS_WANTED);
    char words[BOUND_STRING_BYTES + 1];
    char *rest;
    bool right = true;

    if (!text)
        return false;
    if (!text[strspn(text, SEPARATORS)])
        return value_mismatch(reader, setting, CIPHERS_WANTED);
    snprintf(words, sizeof words, "%s", text);
    for (char *word = strtok_r(words, SEPARATORS, &rest); word;
         word = strtok_r(NULL, SEPARATORS, &rest))
        right &= sort_word(reader, setting, context, word, lists);
    return right;
}

/* What the context has now, of TLS 1.3 or of the older versions. */
static void list_present(const SSL_CTX *context, bool of_tls13, struct name_list *list)
{
    const STACK_OF(SSL_CIPHER) *ciphers = SSL_CTX_get_ciphers(context);

    for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); i++) {
        const char *name = SSL_CIPHER_get_name(sk_SSL_CIPHER_value(ciphers, i));

        if (is_standard_name(name) == of_tls13)
            append(list, "", 0, name);
    }
}

/* Returns whether TLS 1.3 has a suite left. */
static bool set_tls13(SSL_CTX *context, struct cipher_lists *lists)
{
    struct name_list kept = {0};
    char *rest;

    if (lists->wanted.length == 0)
        list_present(context, true, &lists->wanted);
    for (char *name = strtok_r(lists->wanted.text, ":", &rest); name;
         name = strtok_r(NULL, ":", &rest))
        if (!contains(&lists->unwanted, name) && !contains(&kept, name))
            append(&kept, "", 0, name);
    return kept.length > 0 && SSL_CTX_set_ciphersuites(context, kept.text + 1);
}

/* Returns whether TLS 1.2 has a cipher left. A list that only takes away starts from the system's.
 */
static bool set_tls12(SSL_CTX *context, const struct cipher_lists *lists)
{
    struct name_list base = {0};
    char text[2 * sizeof base.text + 16];

    if (!lists->selects_old)
        list_present(context, false, &base);
    /* An anonymous cipher would let a peer past the check of its certificate. */
    snprintf(text, sizeof text, "%s%s:!aNULL", base.text, lists->old.text);
    return SSL_CTX_set_cipher_list(context, text + strspn(text, ":"));
}

static bool refuse(struct reader *reader, const struct tls_keys *keys, const char *why)
{
    reader_report(reader, keys->ciphers, "%s", why);
    return false;
}

static bool apply_list(struct reader *reader, const struct tls_keys *keys, SSL_CTX *context)
{
    struct cipher_lists lists = {0};

    if (!sort_words(reader, keys->ciphers, context, &lists))
        return false;
    bool names_only_tls13 = lists.wanted.length > 0 && !lists.selects_old;
    bool names_no_tls13 = lists.wanted.length + lists.unwanted.length == 0;

    if (!set_tls12(context, &lists))
        return refuse(reader, keys,
                      "selects no cipher of TLS 1.2; see openssl ciphers for the names, or list "
                      "only suites of TLS 1.3");
    if (names_only_tls13 && keys->min_version == MIN_VERSION_1_2)
        return refuse(reader, keys,
                      "names no cipher of TLS 1.2, which min_version asks for; add one, or remove "
                      "min_version");
    if (names_no_tls13 && lists.selects_old && keys->min_version == MIN_VERSION_1_3)
        return refuse(reader, keys,
                      "names only ciphers of TLS 1.2, which min_version turns off; name suites "
                      "such as TLS_AES_256_GCM_SHA384, or remove the key");
    if (names_only_tls13)
        SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    if (!set_tls13(context, &lists)) {
        if (SSL_CTX_get_min_proto_version(context) >= TLS1_3_VERSION)
            return refuse(reader, keys,
                          "leaves no suite of TLS 1.3, and TLS 1.2 is off; keep one, such as "
                          "TLS_AES_256_GCM_SHA384");
        SSL_CTX_set_max_proto_version(context, TLS1_2_VERSION);
    }
    /* The list is in the order of preference, and its DHE ciphers need parameters. */
    SSL_CTX_clear_options(context, SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_dh_auto(context, 1);
    return true;
}

bool ciphers_apply(struct reader *reader, const struct tls_keys *keys, SSL_CTX *context)
{
    if (keys->min_version != MIN_VERSION_UNSET)
        SSL_CTX_set_min_proto_version(
            context, keys->min_version == MIN_VERSION_1_3 ? TLS1_3_VERSION : TLS1_2_VERSION);
    return !keys->ciphers || apply_list(reader, keys, context);
}
