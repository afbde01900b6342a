#include "net/tls/client_hello.h"

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
    RECORD_HEADER_BYTES = 5,
    RECORD_HANDSHAKE = 22,
    RECORD_MAJOR_VERSION = 3,
    RECORD_MAX = 1 << 14,
    MESSAGE_CLIENT_HELLO = 1,
    VERSION_AND_RANDOM_BYTES = 2 + 32,
    EXTENSION_SERVER_NAME = 0,
    EXTENSION_ALPN = 16,
    NAME_TYPE_HOST = 0,
};

/* Reads the message across its records. After the first error it stands still and gives zeros. */
struct cursor {
    const uint8_t *bytes;
    size_t size;
    size_t at;
    size_t record_left;
    size_t taken; /* of the message; `end` counts the same way */
    size_t end;   /* of the field being read */
    int error;
};

static void require(struct cursor *cursor, bool condition, int error)
{
    if (!condition && !cursor->error)
        cursor->error = error;
}

/* Another protocol is told by its first byte, since its client may send no more until answered. */
static void open_record(struct cursor *cursor)
{
    size_t present = cursor->size - cursor->at;

    require(cursor, present < 1 || cursor->bytes[cursor->at] == RECORD_HANDSHAKE, -EPROTO);
    require(cursor, present < 2 || cursor->bytes[cursor->at + 1] == RECORD_MAJOR_VERSION, -EPROTO);
    require(cursor, present >= RECORD_HEADER_BYTES, -EAGAIN);
    if (cursor->error)
        return;
    cursor->record_left =
        (size_t)cursor->bytes[cursor->at + 3] << 8 | cursor->bytes[cursor->at + 4];
    cursor->at += RECORD_HEADER_BYTES;
    require(cursor, cursor->record_left > 0 && cursor->record_left <= RECORD_MAX, -EPROTO);
}

/* `out` may be NULL, to skip. */
static void take(struct cursor *cursor, void *out, size_t count)
{
    require(cursor, count <= cursor->end - cursor->taken, -EPROTO);
    for (size_t done = 0; done < count && !cursor->error;) {
        size_t wanted = count - done;
        size_t header = wanted > cursor->record_left ? RECORD_HEADER_BYTES : 0;
        size_t part = header ? cursor->record_left : wanted;

        require(cursor, cursor->at + header + wanted <= HELLO_MAX, -EMSGSIZE);
        require(cursor, part <= cursor->size - cursor->at, -EAGAIN);
        if (cursor->error)
            return;
        if (part == 0) {
            open_record(cursor);
            continue;
        }
        if (out)
            memcpy((uint8_t *)out + done, cursor->bytes + cursor->at, part);
        cursor->at += part;
        cursor->record_left -= part;
        cursor->taken += part;
        done += part;
    }
}

static size_t take_number(struct cursor *cursor, size_t width)
{
    uint8_t digits[3] = {0};

    take(cursor, digits + sizeof digits - width, width);
    return cursor->error ? 0 : (size_t)digits[0] << 16 | (size_t)digits[1] << 8 | digits[2];
}

/* Narrows the cursor to a field that is led by its length. Returns the end to put back after it. */
static size_t enter(struct cursor *cursor, size_t width)
{
    size_t outer_end = cursor->end;
    size_t length = take_number(cursor, width);

    require(cursor, length <= outer_end - cursor->taken, -EPROTO);
    if (!cursor->error)
        cursor->end = cursor->taken + length;
    return outer_end;
}

/* The same for a field that must fill the rest of the one around it. */
static void enter_last(struct cursor *cursor, size_t width)
{
    size_t outer_end = enter(cursor, width);

    require(cursor, cursor->end == outer_end, -EPROTO);
}

/* A second name is refused, since the upstream might go by the other one. */
static void read_name(struct cursor *cursor, char *name)
{
    require(cursor, name[0] == '\0', -EPROTO);
    enter_last(cursor, 2);
    require(cursor, take_number(cursor, 1) == NAME_TYPE_HOST, -EPROTO);
    enter_last(cursor, 2);

    size_t length = cursor->end - cursor->taken;
    require(cursor, length > 0 && length < HELLO_NAME_BYTES, -EPROTO);
    if (cursor->error)
        return;
    take(cursor, name, length);
    name[length] = '\0';
    require(cursor, strlen(name) == length, -EPROTO);
}

/* It takes a copy of the cursor, so that a malformed list does not spoil the hello. */
static void read_alpn(struct cursor cursor, struct client_hello *hello)
{
    size_t size = 0;

    enter_last(&cursor, 2);
    while (cursor.taken < cursor.end && !cursor.error) {
        size_t length = take_number(&cursor, 1);
        bool fits = size + 1 + length <= HELLO_ALPN_BYTES;

        require(&cursor, length > 0, -EPROTO);
        take(&cursor, fits ? hello->alpn + size + 1 : NULL, length);
        if (fits) {
            hello->alpn[size] = (uint8_t)length;
            size += 1 + length;
        }
    }
    hello->alpn_size = cursor.error ? 0 : size;
}

static void read_body(struct cursor *cursor, struct client_hello *hello)
{
    unsigned alpn_extensions = 0;

    take(cursor, NULL, VERSION_AND_RANDOM_BYTES);
    take(cursor, NULL, take_number(cursor, 1)); /* session id */
    take(cursor, NULL, take_number(cursor, 2)); /* cipher suites */
    take(cursor, NULL, take_number(cursor, 1)); /* compression methods */
    if (cursor->taken < cursor->end)
        enter_last(cursor, 2);

    while (cursor->taken < cursor->end && !cursor->error) {
        size_t type = take_number(cursor, 2);
        size_t outer_end = enter(cursor, 2);

        if (type == EXTENSION_ALPN && alpn_extensions++ == 0)
            read_alpn(*cursor, hello);
        if (type == EXTENSION_SERVER_NAME)
            read_name(cursor, hello->name);
        else
            take(cursor, NULL, cursor->end - cursor->taken);
        cursor->end = outer_end;
    }
    if (alpn_extensions > 1)
        hello->alpn_size = 0;
}

static void clear(struct client_hello *hello)
{
    hello->name[0] = '\0';
    hello->alpn_size = 0;
}

static int parse(struct cursor cursor, struct client_hello *hello)
{
    clear(hello);
    require(&cursor, take_number(&cursor, 1) == MESSAGE_CLIENT_HELLO, -EPROTO);
    enter(&cursor, 3);

    /* Until all is there, a call costs only a walk over the records' headers. */
    struct cursor ahead = cursor;
    take(&ahead, NULL, ahead.end - ahead.taken);
    if (ahead.error)
        return ahead.error;

    read_body(&cursor, hello);
    if (cursor.error)
        clear(hello);
    return cursor.error;
}

int client_hello_parse(const void *bytes, size_t size, struct client_hello *hello)
{
    return parse((struct cursor){.bytes = bytes, .size = size, .end = SIZE_MAX}, hello);
}

int client_hello_parse_message(const void *bytes, size_t size, struct client_hello *hello)
{
    struct cursor cursor = {.bytes = bytes, .size = size, .record_left = SIZE_MAX, .end = SIZE_MAX};

    return parse(cursor, hello);
}
