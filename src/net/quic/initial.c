#include "net/quic/initial.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

enum {
    SALT_BYTES = 20,
    SECRET_BYTES = 32,
    KEY_BYTES = 16,
    IV_BYTES = 12,
    TAG_BYTES = 16,
    SAMPLE_BYTES = 16,
    NUMBER_MAX = 4, /* bytes of a packet number; the sample comes after so many */
    LABEL_MAX = 32,
};

struct version {
    uint8_t salt[SALT_BYTES];
    const char *key_label;
    const char *iv_label;
    const char *header_label;
};

static const struct version version_1 = {
    {0x38, 0x76, 0x2c, 0xf7, 0xf5, 0x59, 0x34, 0xb3, 0x4d, 0x17,
     0x9a, 0xe6, 0xa4, 0xc8, 0x0c, 0xad, 0xcc, 0xbb, 0x7f, 0x0a},
    "tls13 quic key",
    "tls13 quic iv",
    "tls13 quic hp",
};

static const struct version version_2 = {
    {0x0d, 0xed, 0xe3, 0xde, 0xf7, 0x00, 0xa6, 0xdb, 0x81, 0x93,
     0x81, 0xbe, 0x6e, 0x26, 0x9d, 0xcb, 0xf9, 0xbd, 0x2e, 0xd9},
    "tls13 quicv2 key",
    "tls13 quicv2 iv",
    "tls13 quicv2 hp",
};

struct quic_cipher {
    EVP_MAC_CTX *hmac;
    EVP_CIPHER_CTX *header;
    EVP_CIPHER_CTX *payload;

    /* What the keys are for. The packets of one hello come together, and so share them. */
    const struct version *version; /* NULL while there are no keys */
    size_t id_size;
    uint8_t id[QUIC_ID_MAX];
    uint8_t iv[IV_BYTES];

    uint8_t plain[UINT16_MAX];
};

struct quic_cipher *quic_cipher_create(void)
{
    struct quic_cipher *cipher = calloc(1, sizeof *cipher);
    OSSL_PARAM digest[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)"SHA256", 0),
        OSSL_PARAM_END};

    if (!cipher)
        return NULL;

    EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
    cipher->hmac = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
    EVP_MAC_free(hmac);
    cipher->header = EVP_CIPHER_CTX_new();
    cipher->payload = EVP_CIPHER_CTX_new();
    if (cipher->hmac && cipher->header && cipher->payload &&
        EVP_MAC_CTX_set_params(cipher->hmac, digest) &&
        EVP_EncryptInit_ex2(cipher->header, EVP_aes_128_ecb(), NULL, NULL, NULL) &&
        EVP_DecryptInit_ex2(cipher->payload, EVP_aes_128_gcm(), NULL, NULL, NULL))
        return cipher;
    quic_cipher_destroy(cipher);
    return NULL;
}

void quic_cipher_destroy(struct quic_cipher *cipher)
{
    if (!cipher)
        return;
    EVP_MAC_CTX_free(cipher->hmac);
    EVP_CIPHER_CTX_free(cipher->header);
    EVP_CIPHER_CTX_free(cipher->payload);
    free(cipher);
}

static bool hmac(struct quic_cipher *cipher, struct quic_span key, struct quic_span text,
                 uint8_t out[SECRET_BYTES])
{
    return EVP_MAC_init(cipher->hmac, key.bytes, key.size, NULL) &&
           EVP_MAC_update(cipher->hmac, text.bytes, text.size) &&
           EVP_MAC_final(cipher->hmac, out, &(size_t){0}, SECRET_BYTES);
}

/* HKDF-Expand-Label of TLS 1.3, which for so few bytes is one HMAC. `size` of `out` count. */
static bool expand(struct quic_cipher *cipher, const uint8_t *secret, const char *label,
                   uint8_t size, uint8_t out[SECRET_BYTES])
{
    uint8_t info[LABEL_MAX] = {0, size, (uint8_t)strlen(label)};
    uint8_t *end = mempcpy(info + 3, label, info[2]);

    *end++ = 0; /* the length of the context */
    *end++ = 1; /* the number of the block */
    return hmac(cipher, (struct quic_span){secret, SECRET_BYTES},
                (struct quic_span){info, (size_t)(end - info)}, out);
}

static bool set_keys(struct quic_cipher *cipher, const struct quic_packet *packet)
{
    const struct version *version = packet->version == QUIC_VERSION_2 ? &version_2 : &version_1;
    struct quic_span id = packet->destination;
    uint8_t secret[SECRET_BYTES];
    uint8_t out[SECRET_BYTES];

    if (cipher->version == version && cipher->id_size == id.size &&
        memcmp(cipher->id, id.bytes, id.size) == 0)
        return true;
    cipher->version = NULL;
    if (!hmac(cipher, (struct quic_span){version->salt, SALT_BYTES}, id, out) ||
        !expand(cipher, out, "tls13 client in", SECRET_BYTES, secret) ||
        !expand(cipher, secret, version->key_label, KEY_BYTES, out) ||
        !EVP_DecryptInit_ex2(cipher->payload, NULL, out, NULL, NULL) ||
        !expand(cipher, secret, version->header_label, KEY_BYTES, out) ||
        !EVP_EncryptInit_ex2(cipher->header, NULL, out, NULL, NULL) ||
        !expand(cipher, secret, version->iv_label, IV_BYTES, out))
        return false;
    memcpy(cipher->iv, out, IV_BYTES);
    memcpy(cipher->id, id.bytes, id.size);
    cipher->id_size = id.size;
    cipher->version = version;
    return true;
}

/* Puts the header into `plain`, and returns its size, or 0 on failure. */
static size_t unprotect_header(struct quic_cipher *cipher, const struct quic_packet *packet,
                               uint8_t nonce[IV_BYTES])
{
    const uint8_t *sample = packet->whole.bytes + packet->number_offset + NUMBER_MAX;
    uint8_t *number = cipher->plain + packet->number_offset;
    uint8_t mask[2 * SAMPLE_BYTES];

    if (!EVP_EncryptUpdate(cipher->header, mask, &(int){0}, sample, SAMPLE_BYTES))
        return 0;
    memcpy(cipher->plain, packet->whole.bytes, packet->number_offset + NUMBER_MAX);
    cipher->plain[0] ^= mask[0] & 0x0f;

    /* Until a packet is acknowledged, a client sends the whole of its number. */
    size_t number_size = (cipher->plain[0] & 3U) + 1;
    memcpy(nonce, cipher->iv, IV_BYTES);
    for (size_t i = 0; i < number_size; i++) {
        number[i] ^= mask[1 + i];
        nonce[IV_BYTES - number_size + i] ^= number[i];
    }
    return packet->number_offset + number_size;
}

bool quic_decrypt_initial(struct quic_cipher *cipher, const struct quic_packet *packet,
                          struct quic_span *frames)
{
    struct quic_span whole = packet->whole;
    EVP_CIPHER_CTX *payload = cipher->payload;
    uint8_t nonce[IV_BYTES];
    int written;

    if (packet->type != QUIC_INITIAL || whole.size > sizeof cipher->plain ||
        whole.size < packet->number_offset + NUMBER_MAX + SAMPLE_BYTES || !set_keys(cipher, packet))
        return false;

    size_t header_size = unprotect_header(cipher, packet, nonce);
    size_t tag_offset = whole.size - TAG_BYTES;
    *frames = (struct quic_span){cipher->plain, tag_offset - header_size};
    return header_size > 0 && EVP_DecryptInit_ex2(payload, NULL, NULL, nonce, NULL) &&
           EVP_DecryptUpdate(payload, NULL, &written, cipher->plain, (int)header_size) &&
           EVP_DecryptUpdate(payload, cipher->plain, &written, whole.bytes + header_size,
                             (int)frames->size) &&
           EVP_CIPHER_CTX_ctrl(payload, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES,
                               (void *)(whole.bytes + tag_offset)) > 0 &&
           EVP_DecryptFinal_ex(payload, cipher->plain + frames->size, &written);
}
