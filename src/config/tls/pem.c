#include "config/tls/pem.h"

#include "config/reader/schema.h"
#include "config/reader/value.h"
#include "config/syntax/file.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define PATH_WANTED "the path of a PEM file, in quotes"

/* The time tells a file from a deleted one whose inode it has been given. */
struct pem_id {
    uint64_t device;
    uint64_t inode;
    int64_t changed_s;
    int64_t changed_ns;
};

/* All that a file holds, or what is wrong with it, so that its text need not be kept. */
struct pem_file {
    struct pem_id id; /* first, for compare_ids */
    int error;        /* 0, or the negative errno of reading it */
    bool is_der;
    STACK_OF(X509) * certificates;
    const char *damage;         /* what ended the certificates early, or NULL */
    X509_STORE *store;          /* NULL until it is asked for */
    STACK_OF(X509_CRL) * lists; /* NULL without the text of one */
    const char *list_damage;
    bool has_key_text;
    bool key_is_encrypted;
    EVP_PKEY *key;
};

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

/* OpenSSL would skip the block behind a byte order mark in the middle, as `cat` leaves them. */
static void break_at_byte_order_marks(char *text, size_t length)
{
    static const char mark[] = "\xef\xbb\xbf-----BEGIN ";
    char *end = text + length;

    for (char *at = text; (at = memmem(at, (size_t)(end - at), mark, strlen(mark)));)
        memset(at, '\n', strcspn(mark, "-"));
}

static bool is_one_asn1_sequence(const char *text, size_t length)
{
    const unsigned char *start = (const unsigned char *)text;
    const unsigned char *at = start;
    long size;
    int tag;
    int class;

    return ASN1_get_object(&at, &size, &tag, &class, (long)length) == V_ASN1_CONSTRUCTED &&
           tag == V_ASN1_SEQUENCE && at + size == start + length;
}

/* Why reading blocks came to an end, unless that was the end of the text. */
static const char *take_damage(void)
{
    unsigned long error = ERR_peek_last_error();

    return ERR_GET_LIB(error) == ERR_LIB_PEM && ERR_GET_REASON(error) == PEM_R_NO_START_LINE
               ? NULL
               : pem_take_reason();
}

static int parse_certificates(struct pem_file *file, BIO *text)
{
    ERR_clear_error();
    for (X509 *next; (next = PEM_read_bio_X509_AUX(text, NULL, refuse_passphrase, NULL));) {
        if (!sk_X509_push(file->certificates, next)) {
            X509_free(next);
            return -ENOMEM;
        }
    }
    file->damage = take_damage();
    return 0;
}

static int parse_lists(struct pem_file *file, BIO *text)
{
    if (BIO_reset(text) <= 0 || !(file->lists = sk_X509_CRL_new_null()))
        return -ENOMEM;
    for (X509_CRL *next; (next = PEM_read_bio_X509_CRL(text, NULL, refuse_passphrase, NULL));) {
        if (!sk_X509_CRL_push(file->lists, next)) {
            X509_CRL_free(next);
            return -ENOMEM;
        }
        /* The first search sorts the list, which must be over before threads share it. */
        sk_X509_REVOKED_sort(X509_CRL_get_REVOKED(next));
    }
    file->list_damage = take_damage();
    return 0;
}

static int parse(struct pem_file *file, char *text, size_t length)
{
    static const char certificate_mark[] = "CERTIFICATE-----";
    static const char key_mark[] = "PRIVATE KEY-----";
    static const char list_mark[] = "X509 CRL-----";

    break_at_byte_order_marks(text, length);
    file->is_der = is_one_asn1_sequence(text, length);
    file->has_key_text = memmem(text, length, key_mark, strlen(key_mark));
    file->certificates = sk_X509_new_null();

    BIO *source = BIO_new_mem_buf(text, (int)length);
    int error = source && file->certificates ? 0 : -ENOMEM;

    /* OpenSSL does not wipe the blocks that it skips on its way to a certificate. */
    if (!error && memmem(text, length, certificate_mark, strlen(certificate_mark)))
        error = parse_certificates(file, source);
    ERR_clear_error();
    if (!error && memmem(text, length, list_mark, strlen(list_mark)))
        error = parse_lists(file, source);
    ERR_clear_error();
    if (!error && file->has_key_text && BIO_reset(source) > 0)
        file->key =
            PEM_read_bio_PrivateKey(source, NULL, refuse_passphrase, &file->key_is_encrypted);
    ERR_clear_error();
    BIO_free(source);
    return error;
}

static int read_file(struct pem_file *file, const char *path)
{
    char *text = NULL;
    ssize_t length = file_read_regular(path, (size_t)BOUND_PEM_MIB << 20, &text);
    int error = length < 0 ? (int)length : parse(file, text, (size_t)length);

    if (length > 0)
        explicit_bzero(text, (size_t)length);
    free(text);
    return error;
}

static int compare_ids(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct pem_id));
}

/* Sets pem->file, and reads it if it is new to this load. Returns 0 or a negative errno. */
static int find_file(struct reader *reader, struct pem *pem)
{
    struct stat status;

    if (stat(pem->path, &status) < 0)
        return -errno;
    struct pem_file *file = calloc(1, sizeof *file);
    if (!file)
        return -ENOMEM;
    file->id = (struct pem_id){status.st_dev, status.st_ino, status.st_ctim.tv_sec,
                               status.st_ctim.tv_nsec};

    struct pem_file **found = tsearch(file, &reader->pem_files, compare_ids);
    if (found && *found == file)
        file->error = read_file(file, pem->path);
    else
        free(file);
    if (!found)
        return -ENOMEM;
    pem->file = *found;
    return pem->file->error;
}

static void free_file(void *node)
{
    struct pem_file *file = node;

    sk_X509_pop_free(file->certificates, X509_free);
    X509_STORE_free(file->store);
    sk_X509_CRL_pop_free(file->lists, X509_CRL_free);
    EVP_PKEY_free(file->key);
    free(file);
}

void pem_forget_files(struct reader *reader)
{
    tdestroy(reader->pem_files, free_file);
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

    int error = find_file(reader, pem);
    if (error)
        report_unreadable(reader, pem, -error);
    return !error;
}

void pem_close(struct pem *pem)
{
    free(pem->path);
}

/* `tool` is the openssl command that converts the file. */
static void report_der(struct reader *reader, const struct pem *pem, const char *tool)
{
    reader_report(
        reader, pem->setting,
        "\"%.400s\" is DER, not PEM; convert it with openssl %s -inform der -in FILE -out "
        "NEW, or if it is PKCS #12 with openssl pkcs12 -noenc -in FILE -out NEW",
        pem->path, tool);
}

const STACK_OF(X509) * pem_certificates(struct reader *reader, const struct pem *pem)
{
    const struct pem_file *file = pem->file;
    int count = sk_X509_num(file->certificates);

    if (file->damage)
        reader_report(reader, pem->setting,
                      "\"%.400s\" is damaged at certificate %d: %s; get a whole copy, with each "
                      "BEGIN and END on a line of its own",
                      pem->path, count + 1, file->damage);
    else if (count > 0)
        return file->certificates;
    else if (file->is_der)
        report_der(reader, pem, "x509");
    else
        reader_report(reader, pem->setting,
                      "\"%.400s\" holds no certificate; give a PEM file with a line -----BEGIN "
                      "CERTIFICATE-----",
                      pem->path);
    return NULL;
}

/* X509_STORE_add_cert would sort or search the whole store for each certificate. */
static X509_STORE *create_store(const STACK_OF(X509) * certificates)
{
    X509_STORE *store = X509_STORE_new();

    if (!store)
        return NULL;
    STACK_OF(X509_OBJECT) *objects = X509_STORE_get0_objects(store);
    for (int i = 0; i < sk_X509_num(certificates); i++) {
        X509_OBJECT *object = X509_OBJECT_new();

        if (!object || !X509_OBJECT_set1_X509(object, sk_X509_value(certificates, i)) ||
            !sk_X509_OBJECT_push(objects, object)) {
            X509_OBJECT_free(object);
            X509_STORE_free(store);
            return NULL;
        }
    }
    sk_X509_OBJECT_sort(objects);
    return store;
}

X509_STORE *pem_store(struct reader *reader, const struct pem *pem)
{
    struct pem_file *file = pem->file;

    if (!file->store && pem_certificates(reader, pem))
        file->store = errors_allocated(&reader->errors, create_store(file->certificates));
    return file->store;
}

EVP_PKEY *pem_key(struct reader *reader, const struct pem *pem)
{
    const struct pem_file *file = pem->file;

    if (file->key)
        return file->key;
    if (file->key_is_encrypted)
        reader_report(reader, pem->setting,
                      "the private key in \"%.400s\" is encrypted; remove the passphrase with "
                      "openssl pkey -in FILE -out NEW",
                      pem->path);
    else if (file->has_key_text)
        reader_report(reader, pem->setting,
                      "the private key in \"%.400s\" is damaged or of an unknown kind; give one "
                      "that openssl pkey can read",
                      pem->path);
    else if (file->is_der)
        report_der(reader, pem, "pkey");
    else
        reader_report(reader, pem->setting,
                      "\"%.400s\" holds no private key; set key to the PEM file that does",
                      pem->path);
    return NULL;
}

bool pem_has_lists(const struct pem *pem)
{
    return pem->file->lists;
}

const STACK_OF(X509_CRL) * pem_lists(struct reader *reader, const struct pem *pem)
{
    const struct pem_file *file = pem->file;
    int count = sk_X509_CRL_num(file->lists);

    if (file->list_damage)
        reader_report(reader, pem->setting,
                      "\"%.400s\" is damaged at list %d: %s; get a whole copy, with each BEGIN and "
                      "END on a line of its own",
                      pem->path, count + 1, file->list_damage);
    else if (count > 0)
        return file->lists;
    else if (file->is_der)
        reader_report(
            reader, pem->setting,
            "\"%.400s\" is DER, not PEM; convert it with openssl crl -inform der -in FILE -out NEW",
            pem->path);
    else
        reader_report(reader, pem->setting,
                      "\"%.400s\" holds no revocation list; give a PEM file with a line -----BEGIN "
                      "X509 CRL-----",
                      pem->path);
    return NULL;
}
