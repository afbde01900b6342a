/* The files of the status page, which are built into the program from admin/page/. */
#pragma once

struct page_file {
    const char *path; /* in the URL */
    const char *type;
    const char *text;
};

/* Lets the page load its own files and the status, and makes the browser refuse markup in text. */
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; " \
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "                                \
    "require-trusted-types-for 'script'"

/* Returns NULL if there is none at that path. */
const struct page_file *page_find(const char *path);
