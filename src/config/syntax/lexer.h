/* Cuts a configuration's text into tokens, dropping comments and white space. */
#pragma once

#include "config/reader/errors.h"

enum token_kind {
    TOKEN_END,
    TOKEN_BROKEN, /* reported already; what follows cannot be trusted */
    TOKEN_MARK,   /* one of { } ( ) [ ] = : ; , */
    TOKEN_STRING, /* with its quotes */
    TOKEN_WORD,   /* anything else: a key, a number, true, false, or a mistake */
};

struct token {
    enum token_kind kind;
    const char *text; /* not NUL-terminated */
    int length;
    unsigned line;
};

struct lexer {
    struct errors *errors;
    struct place place;
    const char *at;
    const char *end;
    bool in_secret; /* what comes may hold a password, so no message repeats it */
};

/* Where a value is due, colons do not end a word, so an unquoted address is one token. */
struct token lexer_next(struct lexer *lexer, bool value_due);
