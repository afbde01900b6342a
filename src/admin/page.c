#include "admin/page.h"

#include "base/macros.h"

#include <string.h>

/* The assembler finds the file through the include path. page/module.am has the dependencies. */
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"admin/page/" file "\"\n"                   \
            ".byte 0\n.popsection");                                                               \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(page_index_html, "index.html");
EMBED(page_status_css, "status.css");
EMBED(page_status_js, "status.js");
EMBED(page_health_js, "health.js");
EMBED(page_history_js, "history.js");
EMBED(page_view_js, "view.js");

#define SCRIPT "text/javascript; charset=utf-8"

static const struct page_file files[] = {
    {"/", "text/html; charset=utf-8", page_index_html},
    {"/page/status.css", "text/css; charset=utf-8", page_status_css},
    {"/page/status.js", SCRIPT, page_status_js},
    {"/page/health.js", SCRIPT, page_health_js},
    {"/page/history.js", SCRIPT, page_history_js},
    {"/page/view.js", SCRIPT, page_view_js},
};

const struct page_file *page_find(const char *path)
{
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
        if (strcmp(files[i].path, path) == 0)
            return &files[i];
    return NULL;
}
