#include "config/syntax/normalize.h"

#include "config/reader/schema.h"
#include "config/syntax/lexer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define KEY_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"

/* With these many digits a number still fits in 63 bits. */
enum {
    DECIMAL_DIGITS_MAX = 18,
    HEX_DIGITS_MAX = 15
};

struct normalize {
    struct lexer lexer;
    struct token token; /* the next to handle */
    char *out;
    unsigned out_line;
    unsigned depth;
    unsigned values;
};

/* The start of a token as a string, one byte longer than any key or number. */
struct word {
    char text[BOUND_KEY_BYTES + 2];
};

#define REPORT(pass, at_line, ...)                                                                 \
    errors_add((pass)->lexer.errors,                                                               \
               (struct place){.file = (pass)->lexer.place.file, .line = (at_line)}, __VA_ARGS__)

/* The functions that return bool give false after an error that leaves the structure unknown. */
static bool pass_value(struct normalize *pass);

static struct word word_of(const struct token *token)
{
    struct word word = {""};
    size_t length = (size_t)token->length;

    memcpy(word.text, token->text, length < sizeof word.text ? length : sizeof word.text - 1);
    return word;
}

/* The same, for a message. */
static struct word shown(const struct normalize *pass, const struct token *token)
{
    return pass->lexer.in_secret && token->kind != TOKEN_MARK ? (struct word){"..."}
                                                              : word_of(token);
}

/* What a health check sends may hold a password. */
static bool is_secret(const struct token *key)
{
    struct word word = word_of(key);

    return strcmp(word.text, "send") == 0 || strcmp(word.text, "send_hex") == 0 ||
           strcmp(word.text, "steps") == 0;
}

static bool is_boolean(const char *word)
{
    return strcasecmp(word, "true") == 0 || strcasecmp(word, "false") == 0;
}

static bool at_mark(const struct normalize *pass, const char *marks)
{
    return pass->token.kind == TOKEN_MARK && strchr(marks, *pass->token.text);
}

static void next(struct normalize *pass, bool value_due)
{
    pass->token = lexer_next(&pass->lexer, value_due);
}

/*
 * Line breaks are held back until the next key or value. libconfig gives a string the line of the
 * token after it, which is thus the string's own.
 */
static void emit(struct normalize *pass, const char *text, size_t length)
{
    for (; pass->out_line < pass->token.line; pass->out_line++)
        *pass->out++ = '\n';
    pass->out = mempcpy(pass->out, text, length);
}

static bool unexpected(struct normalize *pass, const char *remedy)
{
    const struct token *token = &pass->token;

    if (token->kind == TOKEN_END)
        REPORT(pass, pass->out_line, "the file ends too early; %s", remedy);
    else if (token->kind != TOKEN_BROKEN)
        REPORT(pass, token->line, "unexpected '%s'; %s", shown(pass, token).text, remedy);
    return false;
}

static bool is_fraction(const char *digits)
{
    char *end;

    if (digits[strspn(digits, DIGITS ".eE+-")] != '\0' || !strpbrk(digits, ".eE") ||
        strchr("+-", *digits))
        return false;
    (void)strtod(digits, &end);
    return *end == '\0';
}

/* Returns whether the word is a number, even one that had to be refused. */
static bool pass_number(struct normalize *pass, const char *word)
{
    bool hex = strncasecmp(word, "0x", 2) == 0;
    const char *digits = hex ? word + 2 : word + (*word == '-' || *word == '+');
    size_t count = strspn(digits, hex ? DIGITS "abcdefABCDEF" : DIGITS);
    const char *rest = digits + count;
    bool whole = count > 0 && (!*rest || strcmp(rest, "L") == 0 || strcmp(rest, "LL") == 0);

    if (!whole && (hex || !is_fraction(digits)))
        return false;
    if (count > (hex ? HEX_DIGITS_MAX : DECIMAL_DIGITS_MAX) || pass->token.length > BOUND_KEY_BYTES)
        REPORT(pass, pass->token.line, "the number %s is too long; no key takes one so large",
               shown(pass, &pass->token).text);
    else if (whole && !hex && count > 1 && *digits == '0')
        REPORT(pass, pass->token.line, "%s could be octal or decimal; remove the leading zero",
               shown(pass, &pass->token).text);
    emit(pass, word, strlen(word));
    if (whole && !*rest)
        *pass->out++ = 'L';
    return true;
}

static const char *boolean_meant(const char *word)
{
    if (strcasecmp(word, "yes") == 0 || strcasecmp(word, "on") == 0)
        return "true";
    return strcasecmp(word, "no") == 0 || strcasecmp(word, "off") == 0 ? "false" : NULL;
}

static void pass_word(struct normalize *pass)
{
    struct word word = word_of(&pass->token);
    struct word named = shown(pass, &pass->token);
    const char *text = word.text;
    unsigned line = pass->token.line;

    if (is_boolean(text))
        emit(pass, text, strlen(text));
    else if (boolean_meant(text))
        REPORT(pass, line, "%s is not a value; write %s", text, boolean_meant(text));
    else if (*text == '\'' || *text == '`')
        REPORT(pass, line, "%s has the wrong quotes; use straight double quotes (\")", named.text);
    else if (!pass_number(pass, text))
        REPORT(pass, line, "%s is not a number, true or false; put text in double quotes: \"%s\"",
               named.text, named.text);
}

/* `open` is the opening bracket, and the current token is what should close it. */
static bool pass_close(struct normalize *pass, const struct token *open)
{
    const char *close = *open->text == '{' ? "}" : *open->text == '(' ? ")" : "]";

    if (at_mark(pass, close)) {
        *pass->out++ = *close == '}' ? '}' : ')';
        return true;
    }
    if (pass->token.kind == TOKEN_END)
        REPORT(pass, open->line, "this %c is never closed; add the missing %s", *open->text, close);
    else
        REPORT(pass, pass->token.line, "unexpected '%c'; close the %c of line %u with %s first",
               *pass->token.text, *open->text, open->line, close);
    return false;
}

static bool at_close(const struct normalize *pass)
{
    return pass->token.kind == TOKEN_END || at_mark(pass, "})]");
}

static bool check_key(struct normalize *pass)
{
    if (pass->token.kind == TOKEN_STRING)
        return unexpected(pass, "keys take no quotes, and several values go in brackets, as in "
                                "key = [\"a\", \"b\"];");
    if (pass->token.kind != TOKEN_WORD)
        return unexpected(pass, "a setting is written key = value; and a comment starts with #");

    struct word word = word_of(&pass->token);
    const char *key = word.text;
    const char *rest = key + strspn(key, KEY_CHARACTERS);
    if (strcmp(key, "@include") == 0) {
        REPORT(pass, pass->token.line, "@include is not supported; write include = \"FILE\";");
        return false;
    }
    if (isdigit((unsigned char)*key))
        return unexpected(pass, "write a number with no comma or space, as in 2000 or 1.5, and put "
                                "several values in brackets");
    if (!isalpha((unsigned char)*key) || (*rest && (*rest != '.' || pass->lexer.in_secret)) ||
        is_boolean(key))
        return unexpected(pass, "a setting starts with its key, as in key = value;");
    if (pass->token.length > BOUND_KEY_BYTES) {
        REPORT(pass, pass->token.line, "this key is too long; use at most %d bytes",
               BOUND_KEY_BYTES);
        return false;
    }
    if (*rest)
        REPORT(pass, pass->token.line, "a key cannot hold a dot; write %.*s = { %s = ...; };",
               (int)(rest - key), key, rest + 1);
    return true;
}

static void check_repeat(struct normalize *pass, const struct token *keys, size_t count)
{
    const struct token *key = &pass->token;

    for (size_t i = 0; i < count; i++) {
        if (keys[i].length == key->length &&
            memcmp(keys[i].text, key->text, (size_t)key->length) == 0) {
            REPORT(pass, key->line,
                   "\"%s\" is already set on line %u; set it once, with a list for several values",
                   word_of(key).text, keys[i].line);
            return;
        }
    }
}

// NOLINTBEGIN(misc-no-recursion): BOUND_DEPTH ends it.
static bool pass_settings(struct normalize *pass)
{
    struct token keys[BOUND_GROUP_KEYS];

    next(pass, false);
    for (size_t count = 0; !at_close(pass); count++) {
        if (!check_key(pass))
            return false;
        if (count == BOUND_GROUP_KEYS) {
            REPORT(pass, pass->token.line, "too many keys in one group; use at most %d",
                   BOUND_GROUP_KEYS);
            return false;
        }
        check_repeat(pass, keys, count);
        keys[count] = pass->token;
        emit(pass, pass->token.text, (size_t)pass->token.length);

        next(pass, false);
        if (!at_mark(pass, "=:")) {
            if (pass->token.kind != TOKEN_BROKEN)
                REPORT(pass, keys[count].line,
                       "no = after \"%s\"; a setting is written key = value;",
                       shown(pass, &keys[count]).text);
            return false;
        }
        *pass->out++ = '=';
        pass->lexer.in_secret = is_secret(&keys[count]);
        next(pass, true);
        if (!pass_value(pass))
            return false;
        *pass->out++ = ';';
        pass->lexer.in_secret &= !at_mark(pass, ";");
        if (at_mark(pass, ";,"))
            next(pass, false);
    }
    return true;
}

static bool pass_elements(struct normalize *pass)
{
    next(pass, true);
    while (!at_close(pass)) {
        if (!pass_value(pass))
            return false;
        if (at_close(pass))
            break;
        if (!at_mark(pass, ","))
            return unexpected(pass, "put a comma between a list's values, or close the list first");
        next(pass, true);
        if (!at_close(pass))
            *pass->out++ = ',';
    }
    return true;
}

static bool pass_brackets(struct normalize *pass)
{
    struct token open = pass->token;
    bool group = *open.text == '{';

    if (++pass->depth > BOUND_DEPTH) {
        REPORT(pass, open.line, "brackets are nested too deeply; use at most %d levels",
               BOUND_DEPTH);
        return false;
    }
    emit(pass, group ? "{" : "(", 1);
    bool passed = group ? pass_settings(pass) : pass_elements(pass);
    pass->depth--;
    return passed && pass_close(pass, &open);
}

static bool pass_value(struct normalize *pass)
{
    if (++pass->values > BOUND_VALUES) {
        REPORT(pass, pass->token.line, "too many values in one file; use at most %d", BOUND_VALUES);
        return false;
    }
    if (pass->token.kind == TOKEN_STRING)
        emit(pass, pass->token.text, (size_t)pass->token.length);
    else if (pass->token.kind == TOKEN_WORD && *pass->token.text == '$')
        return unexpected(pass, "write a variable in quotes, as in \"${NAME}\", and set "
                                "environment = true; in the main file");
    else if (pass->token.kind == TOKEN_WORD)
        pass_word(pass);
    else if (!at_mark(pass, "{(["))
        return unexpected(pass, "a value belongs here, such as \"text\", 5 or true");
    else if (!pass_brackets(pass))
        return false;
    next(pass, false);
    return !errors_full(pass->lexer.errors);
}
// NOLINTEND(misc-no-recursion)

bool normalize_is_text(struct errors *errors, const char *file, const char *text, size_t length)
{
    const char *nul = memchr(text, '\0', length);

    if (length >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0)) {
        errors_add(errors, (struct place){.file = file, .line = 1},
                   "the file is UTF-16 or UTF-32; save it as UTF-8");
        return false;
    }
    if (nul) {
        unsigned line = 1;
        for (const char *at = text; at < nul; at++)
            line += *at == '\n';
        errors_add(errors, (struct place){.file = file, .line = line},
                   "a NUL byte, as in binary or UTF-16 files; save it as UTF-8 text");
    }
    return !nul;
}

char *normalize_text(struct errors *errors, const char *file, const char *text, size_t length)
{
    /* Nothing grows by more than its own length: at worst "1" becomes "1L" and "a=1" "a=1L;". */
    char *result = errors_allocated(errors, malloc(2 * length + 1));
    unsigned count_before = errors->count;
    struct normalize pass = {
        .lexer = {errors, {.file = file, .line = 1}, text, text + length, .in_secret = false},
        .out = result,
        .out_line = 1,
    };

    if (!result)
        return NULL;
    if (normalize_is_text(errors, file, text, length) && pass_settings(&pass) &&
        pass.token.kind != TOKEN_END)
        unexpected(&pass, "no bracket is open here, so remove it");
    if (errors->count > count_before || errors_full(errors)) {
        free(result);
        return NULL;
    }
    *pass.out = '\0';
    return result;
}
