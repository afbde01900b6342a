#include "base/duration.h"
#include "upgrade/state.h"

void blocks_save(struct handover *handover)
{
    struct wire_message *message = &handover->message;
    uint64_t now_ms = lane_now_ms(server_lane(handover->server));

    LIST_EACH (link, &server_shared(handover->server)->blocklist.blocks) {
        const struct block *block = CONTAINER_OF(link, struct block, link);
        size_t start = pack_record(message, RECORD_BLOCK);

        pack_text(message, cidr_block_format(&block->source).text);
        pack_number(message, block_left_ms(block));
        pack_number(message, now_ms - block->started_ms);
        pack_number(message, block->refused);
        pack_record_end(message, start);
    }
}

void blocks_load(struct handover *handover)
{
    struct server *server = handover->server;
    struct wire_reader all = unpack(&handover->message);
    struct wire_reader record;

    while (!handover->error && unpack_record(&all, RECORD_BLOCK, &record)) {
        struct cidr_block source;
        const char *why = cidr_block_parse(unpack_text(&record), &source);
        /* A timer rounds up. */
        uint64_t left_ms = unpack_number(&record, (BLOCK_DAYS_MAX + UINT64_C(1)) * DAY_MS);

        if (!unpack_expect(&record, !why) ||
            (handover->error = blocklist_add(server, &source, left_ms)))
            return;
        struct block *block = blocklist_find(&server_shared(server)->blocklist, &source);
        block->started_ms = unpack_moment(&record, lane_now_ms(server_lane(server)));
        block->refused = unpack_number(&record, INT64_MAX);
    }
}
