#include "config/syntax/lexer.h"

#include "config/schema.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

static bool is_at(const struct tokenizer *tokenizer, const char *text)
{
    size_t length = strlen(text);

    return (size_t)(tokenizer->end - tokenizer->at) >= length &&
           memcmp(tokenizer->at, text, length) == 0;
}

static bool at_line_end(const struct tokenizer *tokenizer)
{
    return tokenizer->at == tokenizer->end || *tokenizer->at == '\n' || *tokenizer->at == '\r';
}

/* LF, CRLF and a bare CR each end one line. */
static void advance(struct tokenizer *tokenizer)
{
    char passed = *tokenizer->at++;

    if (passed == '\n' || (passed == '\r' && !is_at(tokenizer, "\n")))
        tokenizer->place.line++;
}

/* A byte order mark, and the no-break space of text pasted from a web page, count as blanks. */
static size_t blank_length(const struct tokenizer *tokenizer)
{
    if (isspace((unsigned char)*tokenizer->at))
        return 1;
    if (is_at(tokenizer, "\xc2\xa0"))
        return 2;
    return is_at(tokenizer, "\xef\xbb\xbf") ? 3 : 0;
}

static bool skip_block_comment(struct tokenizer *tokenizer)
{
    struct place start = tokenizer->place;

    for (tokenizer->at += 2; tokenizer->at < tokenizer->end; advance(tokenizer)) {
        if (is_at(tokenizer, "*/")) {
            tokenizer->at += 2;
            return true;
        }
        /* The end of a later comment would hide the settings between. A glob is not a comment. */
        if (is_at(tokenizer, "/*") && !is_at(tokenizer, "/*/") &&
            (isspace((unsigned char)tokenizer->at[-1]) || tokenizer->at[-1] == ';'))
            break;
    }
    problems_add(tokenizer->problems, start, "this comment is not closed%s; end it with */",
                 tokenizer->at < tokenizer->end ? " before the next /*" : "");
    return false;
}

static bool skip_blanks(struct tokenizer *tokenizer)
{
    while (tokenizer->at < tokenizer->end) {
        size_t blank = blank_length(tokenizer);

        if (blank > 0) {
            tokenizer->at += blank - 1;
            advance(tokenizer);
        } else if (is_at(tokenizer, "#") || is_at(tokenizer, "//")) {
            while (!at_line_end(tokenizer))
                tokenizer->at++;
        } else if (!is_at(tokenizer, "/*")) {
            break;
        } else if (!skip_block_comment(tokenizer)) {
            return false;
        }
    }
    return true;
}

/* Passes only the escapes that every version of libconfig reads alike. */
static void scan_escape(struct tokenizer *tokenizer)
{
    const char *at = tokenizer->at;

    if (at_line_end(tokenizer))
        return;
    if (strchr("\\\"nrtf", *at))
        tokenizer->at++;
    else if (is_at(tokenizer, "x00"))
        problems_add(tokenizer->problems, tokenizer->place,
                     "a string cannot hold a NUL; remove the \\x00, or in a check use send_hex or "
                     "expect_hex");
    else if (*at != 'x' || tokenizer->end - at < 3 || !isxdigit((unsigned char)at[1]) ||
             !isxdigit((unsigned char)at[2]))
        problems_add(tokenizer->problems, tokenizer->place,
                     "unknown escape \\%c; write \\\\ for a backslash", *at);
}

/* Text right after the closing quote means that the quote was meant to open the next string. */
static enum token_kind end_string(struct tokenizer *tokenizer)
{
    if (at_line_end(tokenizer) ||
        (!isalnum((unsigned char)*tokenizer->at) && !strchr("*[", *tokenizer->at)))
        return TOKEN_STRING;
    problems_add(tokenizer->problems, tokenizer->place,
                 "text follows a closing quote; end each string with a straight \", and write \\\" "
                 "for a quote inside one");
    return TOKEN_BROKEN;
}

static enum token_kind scan_string(struct tokenizer *tokenizer)
{
    const char *start = ++tokenizer->at;

    while (!at_line_end(tokenizer)) {
        if (tokenizer->at - start > BOUND_STRING_BYTES) {
            problems_add(tokenizer->problems, tokenizer->place,
                         "this string is too long; use at most %d bytes", BOUND_STRING_BYTES);
            return TOKEN_BROKEN;
        }
        char passed = *tokenizer->at++;
        if (passed == '"')
            return end_string(tokenizer);
        if (passed == '\\')
            scan_escape(tokenizer);
    }
    problems_add(tokenizer->problems, tokenizer->place,
                 "a string is not closed on this line; add the missing \" or remove a stray one");
    return TOKEN_BROKEN;
}

static enum token_kind scan_word(struct tokenizer *tokenizer, bool value_due)
{
    const char *stops = value_due ? "{}()[]=;,\"#" : "{}()[]=;,\"#:";
    const char *start = tokenizer->at;

    do {
        if (!isascii(*tokenizer->at)) {
            problems_add(tokenizer->problems, tokenizer->place,
                         "a character that is not ASCII%s%.*s, such as a curly quote or an "
                         "invisible space; retype it, and put text in straight double quotes (\")",
                         tokenizer->at > start ? " after " : "",
                         (int)MIN(tokenizer->at - start, BOUND_KEY_BYTES), start);
            return TOKEN_BROKEN;
        }
        tokenizer->at++;
    } while (tokenizer->at < tokenizer->end && !strchr(stops, *tokenizer->at) &&
             blank_length(tokenizer) == 0 && !is_at(tokenizer, "//") && !is_at(tokenizer, "/*"));
    return TOKEN_WORD;
}

struct token token_next(struct tokenizer *tokenizer, bool value_due)
{
    if (!skip_blanks(tokenizer))
        return (struct token){.kind = TOKEN_BROKEN};

    struct token token = {.text = tokenizer->at, .line = tokenizer->place.line};
    if (tokenizer->at == tokenizer->end) {
        token.kind = TOKEN_END;
    } else if (*tokenizer->at == '"') {
        token.kind = scan_string(tokenizer);
    } else if (strchr("{}()[]=:;,", *tokenizer->at)) {
        token.kind = TOKEN_MARK;
        tokenizer->at++;
    } else {
        token.kind = scan_word(tokenizer, value_due);
    }
    token.length = (int)(tokenizer->at - token.text);
    return token;
}
