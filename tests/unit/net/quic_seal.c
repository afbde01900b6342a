#include "quic_seal.h"

#include <endian.h>
#include <openssl/evp.h>
#include <string.h>

enum {
    NUMBER_OFFSET = 18,
    HEADER_BYTES = NUMBER_OFFSET + 4,
    TAG_BYTES = 16,
};

struct keys {
    uint8_t first_byte;
    uint8_t key[17];
    uint8_t iv[13];
    uint8_t header[17];
};

/* The test vectors of RFC 9001 and RFC 9369, so that nothing here derives a key. */
static const struct keys keys_1 = {
    0xc3,
    "\x1f\x36\x96\x13\xdd\x76\xd5\x46\x77\x30\xef\xcb\xe3\xb1\xa2\x2d",
    "\xfa\x04\x4b\x2f\x42\xa3\xfd\x3b\x46\xfb\x25\x5c",
    "\x9f\x50\x44\x9e\x04\xa0\xe8\x10\x28\x3a\x1e\x99\x33\xad\xed\xd2",
};
static const struct keys keys_2 = {
    0xd3,
    "\x8b\x1a\x0b\xc1\x21\x28\x42\x90\xa2\x9e\x09\x71\xb5\xcd\x04\x5d",
    "\x91\xf7\x3e\x23\x51\xd8\xfa\x91\x66\x0e\x90\x9f",
    "\x45\xb9\x5e\x15\x23\x5d\x6f\x45\xa6\xb1\x9c\xbc\xb0\x29\x4b\xa9",
};

size_t quic_seal(uint8_t *packet, uint32_t version, uint32_t number, const void *frames,
                 size_t size)
{
    static const uint8_t ids_and_token[] = {8, 0x83, 0x94, 0xc8, 0xf0, 0x3e, 0x51, 0x57, 8, 0, 0};
    const struct keys *keys = version == QUIC_VERSION_2 ? &keys_2 : &keys_1;
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    uint8_t *payload = packet + HEADER_BYTES;
    uint8_t *end = mempcpy(packet, &keys->first_byte, 1);
    uint8_t nonce[12];
    uint8_t mask[32];
    int written;

    end = mempcpy(end, &(uint32_t){htobe32(version)}, 4);
    end = mempcpy(end, ids_and_token, sizeof ids_and_token);
    end = mempcpy(end, &(uint16_t){htobe16((uint16_t)(0x4000 | (4 + size + TAG_BYTES)))}, 2);
    memcpy(end, &(uint32_t){htobe32(number)}, 4);
    for (size_t i = 0; i < sizeof nonce; i++)
        nonce[i] = keys->iv[i] ^ (i < 8 ? 0 : end[i - 8]);

    EVP_EncryptInit(context, EVP_aes_128_gcm(), keys->key, nonce);
    EVP_EncryptUpdate(context, NULL, &written, packet, HEADER_BYTES);
    EVP_EncryptUpdate(context, payload, &written, frames, (int)size);
    EVP_EncryptFinal(context, payload + size, &written);
    EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, payload + size);

    EVP_EncryptInit(context, EVP_aes_128_ecb(), keys->header, NULL);
    EVP_EncryptUpdate(context, mask, &written, payload, 16);
    EVP_CIPHER_CTX_free(context);
    packet[0] ^= mask[0] & 0x0f;
    for (size_t i = 0; i < 4; i++)
        end[i] ^= mask[1 + i];
    return SEAL_OVERHEAD + size;
}
