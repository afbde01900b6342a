#include "unit.h"

#include "base/macros.h"
#include "upgrade/wire.h"

#include <string.h>

static struct wire_message message;

static struct wire_reader reading(const void *bytes, size_t size)
{
    wire_clear(&message);
    ck_assert(size == 0 || queue_append(&message.bytes, bytes, size));
    return unpack(&message);
}

#define READING(literal) reading(literal, sizeof(literal) - 1)

static union ip example_ip(sa_family_t family)
{
    union ip ip = {0};

    ip.sa.sa_family = family;
    if (family == AF_INET6) {
        ip.v6.sin6_addr = in6addr_loopback;
        ip.v6.sin6_scope_id = 3;
    } else {
        ip.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    }
    ip_set_port(&ip, 443);
    return ip;
}

/* A record of kind 7, as docs/state-format.md spells it. */
static const char example[] = "\7\0\0\0\x28"
                              "\xac\2"
                              "hi\0"
                              "\3a\0b"
                              "\4\x7f\0\0\1\xbb\3"
                              "\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1\xbb\3\3"
                              "\0\1\0\1";

static void read_example(struct wire_reader *from)
{
    size_t size;

    unpack_number(from, 300);
    unpack_text(from);
    unpack_bytes(from, &size);
    for (int i = 0; i < 4; i++)
        unpack_ip(from);
    unpack_fd(from);
    unpack_flag(from);
}

START_TEST(values_are_written_as_documented_and_read_back)
{
    const union ip ips[] = {example_ip(AF_INET),
                            example_ip(AF_INET6),
                            {.sa.sa_family = AF_UNSPEC},
                            {.sa.sa_family = AF_UNIX}};
    size_t start = pack_record(&message, 7);

    pack_number(&message, 300);
    pack_text(&message, "hi");
    pack_bytes(&message, "a\0b", 3);
    for (size_t i = 0; i < ARRAY_LENGTH(ips); i++)
        pack_ip(&message, &ips[i]);
    pack_fd(&message, -1);
    pack_number(&message, true);
    pack_record_end(&message, start);
    ck_assert_uint_eq(queue_size(&message.bytes), sizeof example - 1);
    ck_assert_mem_eq(message.bytes.bytes, example, sizeof example - 1);

    struct wire_reader all = unpack(&message);
    struct wire_reader record;
    size_t size;
    ck_assert(unpack_record(&all, 7, &record));
    ck_assert_uint_eq(unpack_number(&record, 300), 300);
    ck_assert_str_eq(unpack_text(&record), "hi");
    ck_assert_mem_eq(unpack_bytes(&record, &size), "a\0b", 3);
    ck_assert_uint_eq(size, 3);
    for (size_t i = 0; i < ARRAY_LENGTH(ips); i++) {
        union ip ip = unpack_ip(&record);
        ck_assert_int_eq(ip.sa.sa_family, ips[i].sa.sa_family);
        ck_assert_str_eq(ip_format(&ip).text, ip_format(&ips[i]).text);
        ck_assert(ip.sa.sa_family != AF_INET6 || ip.v6.sin6_scope_id == 3);
    }
    ck_assert_int_eq(unpack_fd(&record), -1);
    ck_assert(unpack_flag(&record));
    ck_assert(record.at == record.end && !message.failed);
}
END_TEST

START_TEST(numbers_of_every_width_come_back)
{
    for (unsigned bit = 0; bit < 64; bit++) {
        pack_number(&message, UINT64_C(1) << bit);
        pack_number(&message, UINT64_MAX >> bit);
    }
    struct wire_reader from = unpack(&message);
    for (unsigned bit = 0; bit < 64; bit++) {
        ck_assert_uint_eq(unpack_number(&from, UINT64_MAX), UINT64_C(1) << bit);
        ck_assert_uint_eq(unpack_number(&from, UINT64_MAX), UINT64_MAX >> bit);
    }
    ck_assert(!message.failed);
}
END_TEST

START_TEST(values_out_of_range_fail)
{
    struct wire_reader from = READING("\xff\xff\xff\xff\xff\xff\xff\xff\xff\2");
    size_t size;

    ck_assert(unpack_number(&from, UINT64_MAX) == 0 && message.failed);
    from = READING("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\0");
    ck_assert(unpack_number(&from, UINT64_MAX) == 0 && message.failed);
    from = READING("\2");
    ck_assert(!unpack_flag(&from) && message.failed);
    from = READING("\5");
    ck_assert(unpack_ip(&from).sa.sa_family == AF_UNSPEC && message.failed);
    from = READING("\4\x7f\0\0\1\x80\x80\4");
    unpack_ip(&from);
    ck_assert(message.failed);
    from = READING("\xff\xff\xff\xff\x0fxyz");
    unpack_bytes(&from, &size);
    ck_assert(size == 0 && message.failed);
}
END_TEST

START_TEST(a_failure_sticks)
{
    struct wire_reader from = READING("\2\1text\0");

    unpack_flag(&from);
    ck_assert_uint_eq(unpack_number(&from, 1), 0);
    ck_assert_str_eq(unpack_text(&from), "");
    ck_assert(!unpack_expect(&from, true));
}
END_TEST

START_TEST(a_cut_at_any_byte_fails)
{
    const size_t header = 5;
    struct wire_reader record;

    for (size_t size = 1; size < sizeof example; size++) {
        bool whole = size == sizeof example - 1;
        struct wire_reader from = reading(example, size);

        ck_assert(unpack_record(&from, 7, &record) == whole && message.failed != whole);
        if (size < header)
            continue;
        from = reading(example + header, size - header);
        read_example(&from);
        ck_assert(message.failed != whole);
    }
}
END_TEST

START_TEST(unknown_records_and_fields_are_skipped)
{
    struct wire_reader all = READING("\x63\0\0\0\2??"
                                     "\1\0\0\0\3\5??"
                                     "\1\0\0\0\1\6"
                                     "\x63\0\0\0\0");
    struct wire_reader record;

    for (uint64_t wanted = 5; wanted <= 6; wanted++) {
        ck_assert(unpack_record(&all, 1, &record));
        ck_assert_uint_eq(unpack_number(&record, 9), wanted);
    }
    ck_assert(!unpack_record(&all, 1, &(struct wire_reader){0}) && !message.failed);
    ck_assert(unpack_number(&record, UINT64_MAX) == 0 && message.failed);
}
END_TEST

START_TEST(a_descriptor_is_taken_once)
{
    pack_fd(&message, 0);
    pack_fd(&message, 41);
    pack_number(&message, 2);
    struct wire_reader from = unpack(&message);

    ck_assert_int_eq(unpack_fd(&from), 0);
    ck_assert_int_eq(unpack_fd(&from), 41);
    ck_assert(!message.failed);
    ck_assert(unpack_fd(&from) == -1 && message.failed);
    from = READING("\1");
    ck_assert(unpack_fd(&from) == -1 && message.failed);
}
END_TEST

UNIT_SUITE(wire, values_are_written_as_documented_and_read_back, numbers_of_every_width_come_back,
           values_out_of_range_fail, a_failure_sticks, a_cut_at_any_byte_fails,
           unknown_records_and_fields_are_skipped, a_descriptor_is_taken_once);
