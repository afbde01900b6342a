#include "admin/report.h"

#include "base/text.h"

#include <limits.h>

enum {
    PIECE_BYTES = 16384,
    PIECE_ITEMS = 1024,
};

static ssize_t append(void *text, const char *bytes, size_t size)
{
    return queue_append(text, bytes, size) ? (ssize_t)size : 0;
}

struct report *report_open(struct report *report)
{
    report->out = fopencookie(&report->text, "w", (cookie_io_functions_t){.write = append});
    if (report->out)
        return report;
    report->destroy(report);
    return NULL;
}

void report_advance(struct report *report)
{
    size_t enough = queue_size(&report->text) + PIECE_BYTES;

    for (int i = 0; i < PIECE_ITEMS && report->state == REPORT_UNFINISHED &&
                    queue_size(&report->text) < enough;
         i++)
        report->state = report->write_item(report, report->out);
    if (fflush(report->out) != 0 || ferror(report->out))
        report->state = REPORT_FAILED;
}

void report_free(struct report *report)
{
    if (!report)
        return;
    fclose(report->out);
    queue_clear(&report->text);
    report->destroy(report);
}

json_t *report_string(const char *text)
{
    char escaped[PATH_MAX];

    if (!text)
        return json_null();
    text_escape(escaped, sizeof escaped, text);
    return json_string(escaped);
}
