#include "config/tls/pem.h"

#include "config/schema.h"
#include "config/syntax/file.h"
#include "config/value.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#define PATH_WANTED "the path of a PEM file, in quotes"

static void report_unreadable(struct reader *reader, const struct pem *pem, int error)
{
    char buffer[128];

    if (error == ENOMEM)
        reader->errors.out_of_memory = true;
    else if (error == EFBIG)
        reader_report(reader, pem->setting,
                      "\"%.400s\" is too large; give a PEM file within %d MiB", pem->path,
                      BOUND_PEM_MIB);
    else
        reader_report(reader, pem->setting, "cannot read \"%.400s\": %s; %s", pem->path,
                      file_explain(error, buffer, sizeof buffer),
                      error == EACCES ? FILE_LET_READ : "give the path of a PEM file");
}

/* OpenSSL would skip the block behind a byte order mark in the middle, as `cat` leaves them. */
static void break_at_byte_order_marks(struct pem *pem)
{
    static const char mark[] = "\xef\xbb\xbf-----BEGIN ";
    char *end = pem->text + pem->length;

    for (char *at = pem->text; (at = memmem(at, (size_t)(end - at), mark, strlen(mark)));)
        memset(at, '\n', strcspn(mark, "-"));
}

bool pem_open(struct reader *reader, const config_setting_t *setting, struct pem *pem)
{
    const char *path = value_string(reader, setting, PATH_WANTED);

    pem->setting = setting;
    if (!path)
        return false;
    if (!*path)
        return value_mismatch(reader, setting, PATH_WANTED);
    /* Before anything quotes it, since it may be a private key. */
    if (strstr(path, "-----BEGIN ")) {
        reader_report(reader, setting, "found PEM text; save it in a file and write its path");
        return false;
    }
    pem->path = reader_path(reader, setting, path);
    if (!pem->path)
        return false;

    ssize_t length = file_read_regular(pem->path, (size_t)BOUND_PEM_MIB << 20, &pem->text);
    if (length < 0) {
        report_unreadable(reader, pem, (int)-length);
        return false;
    }
    pem->length = (size_t)length;
    break_at_byte_order_marks(pem);
    return true;
}

void pem_close(struct pem *pem)
{
    if (pem->text)
        explicit_bzero(pem->text, pem->length);
    free(pem->text);
    free(pem->path);
}

const char *pem_take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return reason ? reason : "unknown error";
}

/* Without this OpenSSL asks on the terminal. NOLINTNEXTLINE(readability-non-const-parameter) */
static int refuse_passphrase(char *buffer, int size, int writing, void *asked)
{
    (void)buffer;
    (void)size;
    (void)writing;
    if (asked)
        *(bool *)asked = true;
    return -1;
}

static BIO *open_text(struct reader *reader, const struct pem *pem)
{
    ERR_clear_error();
    return errors_allocated(&reader->errors, BIO_new_mem_buf(pem->text, (int)pem->length));
}

/* Reports a file that is one ASN.1 sequence. `tool` is the openssl command that converts it. */
static bool report_der(struct reader *reader, const struct pem *pem, const char *tool)
{
    const unsigned char *start = (const unsigned char *)pem->text;
    const unsigned char *at = start;
    long length;
    int tag;
    int class;

    if (ASN1_get_object(&at, &length, &tag, &class, (long)pem->length) != V_ASN1_CONSTRUCTED ||
        tag != V_ASN1_SEQUENCE || at + length != start + pem->length)
        return false;
    reader_report(
        reader, pem->setting,
        "\"%.400s\" is DER, not PEM; convert it with openssl %s -inform der -in FILE -out "
        "NEW, or if it is PKCS #12 with openssl pkcs12 -noenc -in FILE -out NEW",
        pem->path, tool);
    return true;
}

/* Returns whether the text ended well. */
static bool read_certificates(struct reader *reader, BIO *text, STACK_OF(X509) * certificates)
{
    for (X509 *next; (next = PEM_read_bio_X509_AUX(text, NULL, refuse_passphrase, NULL));) {
        if (!sk_X509_push(certificates, next)) {
            X509_free(next);
            reader->errors.out_of_memory = true;
            return false;
        }
    }
    unsigned long error = ERR_peek_last_error();
    return ERR_GET_LIB(error) == ERR_LIB_PEM && ERR_GET_REASON(error) == PEM_R_NO_START_LINE;
}

STACK_OF(X509) * pem_certificates(struct reader *reader, const struct pem *pem)
{
    STACK_OF(X509) *certificates = errors_allocated(&reader->errors, sk_X509_new_null());
    BIO *text = open_text(reader, pem);
    bool whole = certificates && text && read_certificates(reader, text, certificates);
    const char *reason = pem_take_reason();

    BIO_free(text);
    if (whole && sk_X509_num(certificates) > 0)
        return certificates;
    if (!whole)
        reader_report(reader, pem->setting,
                      "\"%.400s\" is damaged at certificate %d: %s; get a whole copy, with each "
                      "BEGIN and END on a line of its own",
                      pem->path, sk_X509_num(certificates) + 1, reason);
    else if (!report_der(reader, pem, "x509"))
        reader_report(reader, pem->setting,
                      "\"%.400s\" holds no certificate; give a PEM file with a line -----BEGIN "
                      "CERTIFICATE-----",
                      pem->path);
    sk_X509_pop_free(certificates, X509_free);
    return NULL;
}

EVP_PKEY *pem_key(struct reader *reader, const struct pem *pem)
{
    static const char marker[] = "PRIVATE KEY-----";
    BIO *text = open_text(reader, pem);
    bool encrypted = false;

    if (!text)
        return NULL;
    EVP_PKEY *key = PEM_read_bio_PrivateKey(text, NULL, refuse_passphrase, &encrypted);
    BIO_free(text);
    if (key)
        return key;

    if (encrypted)
        reader_report(reader, pem->setting,
                      "the private key in \"%.400s\" is encrypted; remove the passphrase with "
                      "openssl pkey -in FILE -out NEW",
                      pem->path);
    else if (memmem(pem->text, pem->length, marker, strlen(marker)))
        reader_report(reader, pem->setting,
                      "the private key in \"%.400s\" is damaged or of an unknown kind; give one "
                      "that openssl pkey can read",
                      pem->path);
    else if (!report_der(reader, pem, "pkey"))
        reader_report(reader, pem->setting,
                      "\"%.400s\" holds no private key; set key to the PEM file that does",
                      pem->path);
    return NULL;
}
