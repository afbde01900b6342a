#include "config/syntax/lexer.h"

#include "config/reader/schema.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

static bool is_at(const struct lexer *lexer, const char *text)
{
    size_t length = strlen(text);

    return (size_t)(lexer->end - lexer->at) >= length && memcmp(lexer->at, text, length) == 0;
}

static bool at_line_end(const struct lexer *lexer)
{
    return lexer->at == lexer->end || *lexer->at == '\n' || *lexer->at == '\r';
}

/* LF, CRLF and a bare CR each end one line. */
static void advance(struct lexer *lexer)
{
    char passed = *lexer->at++;

    if (passed == '\n' || (passed == '\r' && !is_at(lexer, "\n")))
        lexer->place.line++;
}

/* A byte order mark, and the no-break space of text pasted from a web page, count as blanks. */
static size_t blank_length(const struct lexer *lexer)
{
    if (isspace((unsigned char)*lexer->at))
        return 1;
    if (is_at(lexer, "\xc2\xa0"))
        return 2;
    return is_at(lexer, "\xef\xbb\xbf") ? 3 : 0;
}

static bool skip_block_comment(struct lexer *lexer)
{
    struct place start = lexer->place;

    for (lexer->at += 2; lexer->at < lexer->end; advance(lexer)) {
        if (is_at(lexer, "*/")) {
            lexer->at += 2;
            return true;
        }
        /* The end of a later comment would hide the settings between. A glob is not a comment. */
        if (is_at(lexer, "/*") && !is_at(lexer, "/*/") &&
            (isspace((unsigned char)lexer->at[-1]) || lexer->at[-1] == ';'))
            break;
    }
    errors_add(lexer->errors, start, "this comment is not closed%s; end it with */",
               lexer->at < lexer->end ? " before the next /*" : "");
    return false;
}

static bool skip_blanks(struct lexer *lexer)
{
    while (lexer->at < lexer->end) {
        size_t blank = blank_length(lexer);

        if (blank > 0) {
            lexer->at += blank - 1;
            advance(lexer);
        } else if (is_at(lexer, "#") || is_at(lexer, "//")) {
            while (!at_line_end(lexer))
                lexer->at++;
        } else if (!is_at(lexer, "/*")) {
            break;
        } else if (!skip_block_comment(lexer)) {
            return false;
        }
    }
    return true;
}

/* Passes only the escapes that every version of libconfig reads alike. */
static void scan_escape(struct lexer *lexer)
{
    const char *at = lexer->at;

    if (at_line_end(lexer))
        return;
    if (strchr("\\\"nrtf", *at))
        lexer->at++;
    else if (is_at(lexer, "x00"))
        errors_add(lexer->errors, lexer->place,
                   "a string cannot hold a NUL; remove the \\x00, or in a check use send_hex or "
                   "expect_hex");
    else if (*at != 'x' || lexer->end - at < 3 || !isxdigit((unsigned char)at[1]) ||
             !isxdigit((unsigned char)at[2]))
        errors_add(lexer->errors, lexer->place, "unknown escape \\%c; write \\\\ for a backslash",
                   lexer->in_secret ? '?' : *at);
}

/* Text right after the closing quote means that the quote was meant to open the next string. */
static enum token_kind end_string(struct lexer *lexer)
{
    if (at_line_end(lexer) || (!isalnum((unsigned char)*lexer->at) && !strchr("*[", *lexer->at)))
        return TOKEN_STRING;
    errors_add(lexer->errors, lexer->place,
               "text follows a closing quote; end each string with a straight \", and write \\\" "
               "for a quote inside one");
    return TOKEN_BROKEN;
}

static enum token_kind scan_string(struct lexer *lexer)
{
    const char *start = ++lexer->at;

    while (!at_line_end(lexer)) {
        if (lexer->at - start > BOUND_STRING_BYTES) {
            errors_add(lexer->errors, lexer->place, "this string is too long; use at most %d bytes",
                       BOUND_STRING_BYTES);
            return TOKEN_BROKEN;
        }
        char passed = *lexer->at++;
        if (passed == '"')
            return end_string(lexer);
        if (passed == '\\')
            scan_escape(lexer);
    }
    errors_add(lexer->errors, lexer->place,
               "a string is not closed on this line; add the missing \" or remove a stray one");
    return TOKEN_BROKEN;
}

static enum token_kind scan_word(struct lexer *lexer, bool value_due)
{
    const char *stops = value_due ? "{}()[]=;,\"#" : "{}()[]=;,\"#:";
    const char *start = lexer->at;

    do {
        if (!isascii(*lexer->at)) {
            int shown = lexer->in_secret ? 0 : (int)MIN(lexer->at - start, BOUND_KEY_BYTES);
            errors_add(lexer->errors, lexer->place,
                       "a character that is not ASCII%s%.*s, such as a curly quote or an "
                       "invisible space; retype it, and put text in straight double quotes (\")",
                       shown > 0 ? " after " : "", shown, start);
            return TOKEN_BROKEN;
        }
        lexer->at++;
    } while (lexer->at < lexer->end && !strchr(stops, *lexer->at) && blank_length(lexer) == 0 &&
             !is_at(lexer, "//") && !is_at(lexer, "/*"));
    return TOKEN_WORD;
}

struct token lexer_next(struct lexer *lexer, bool value_due)
{
    if (!skip_blanks(lexer))
        return (struct token){.kind = TOKEN_BROKEN};

    struct token token = {.text = lexer->at, .line = lexer->place.line};
    if (lexer->at == lexer->end) {
        token.kind = TOKEN_END;
    } else if (*lexer->at == '"') {
        token.kind = scan_string(lexer);
    } else if (strchr("{}()[]=:;,", *lexer->at)) {
        token.kind = TOKEN_MARK;
        lexer->at++;
    } else {
        token.kind = scan_word(lexer, value_due);
    }
    token.length = (int)(lexer->at - token.text);
    return token;
}
