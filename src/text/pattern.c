#include "text/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define MAX_WIDTH 10000 /* characters, with the repeats written out */
#define MAX_RANGES 128  /* in a class */
#define SHORTHAND UINT32_MAX

typedef struct {
    gander_grammar *g;
    const char *start, *at, *end; /* there is a terminator at the end */
    gander_spelling how;
    struct {
        uint32_t low, high;
    } ranges[MAX_RANGES]; /* of the class that is being read */
    size_t range_count;
} parser;

static gander_term refuse(parser *p, const char *what)
{
    p->at = p->end;
    return gander_refuse(p->g, GANDER_UNSUPPORTED,
                         "the schema's pattern '%.200s' has %s; simplify it or leave it out",
                         p->start, what);
}

static bool take(parser *p, const char *text)
{
    bool found = !strncmp(p->at, text, strlen(text));
    p->at += found ? strlen(text) : 0;
    return found;
}

/* ---- Classes ---- */

static void add_range(parser *p, uint32_t low, uint32_t high)
{
    if (p->range_count == MAX_RANGES) {
        refuse(p, "too large a class");
        return;
    }
    p->ranges[p->range_count].low = low;
    p->ranges[p->range_count++].high = high;
}

/* `pairs` holds the first and last character of each range, rising. */
static void add_ranges(parser *p, const wchar_t *pairs, bool negated)
{
    uint32_t gap = 0;
    for (; *pairs; pairs += 2) {
        uint32_t low = (uint32_t)pairs[0], high = (uint32_t)pairs[1];
        add_range(p, negated ? gap : low, negated ? low - 1 : high);
        gap = high + 1;
    }
    if (negated)
        add_range(p, gap, LAST_CHARACTER);
}

static uint32_t read_hex(parser *p, size_t digits)
{
    char text[5] = {0};
    if (strspn(p->at, "0123456789abcdefABCDEF") < digits)
        return refuse(p, "a broken escape");
    memcpy(text, p->at, digits);
    p->at += digits;
    uint32_t code = (uint32_t)strtoul(text, NULL, 16);
    return code >> 11 == 0xd800 >> 11 ? refuse(p, "an escaped surrogate") : code;
}

static uint32_t read_escape(parser *p)
{
    static const char letters[] = "tnvfr", shorthands[] = "dDwWsS";
    static const wchar_t spaces[] = L"\t\r  \xa0\xa0\u1680\u1680\u2000\u200a\u2028\u2029"
                                    L"\u202f\u202f\u205f\u205f\u3000\u3000\ufeff\ufeff";
    static const wchar_t *const classes[] = {L"09", L"09AZ__az", spaces};
    if (!*p->at)
        return refuse(p, "a broken escape");
    uint8_t letter = (uint8_t)*p->at++;
    const char *control = strchr(letters, letter), *shorthand = strchr(shorthands, letter);
    if (shorthand) {
        add_ranges(p, classes[(shorthand - shorthands) / 2], (shorthand - shorthands) % 2);
        return SHORTHAND;
    }
    if (control)
        return '\t' + (uint32_t)(control - letters);
    if (letter == 'x' || letter == 'u')
        return read_hex(p, letter == 'x' ? 2 : 4);
    return letter < 0x80 && !isalnum(letter) ? letter : refuse(p, "an unsupported escape");
}

/* A code point, or SHORTHAND after adding a class such as \d. */
static uint32_t read_character(parser *p)
{
    if (take(p, "\\"))
        return read_escape(p);
    int32_t code;
    ssize_t bytes = utf8proc_iterate((const uint8_t *)p->at, p->end - p->at, &code);
    if (bytes <= 0)
        return refuse(p, "an unclosed class");
    p->at += bytes;
    return (uint32_t)code;
}

static void read_range(parser *p, bool in_class)
{
    if (in_class && (take(p, "[:") || take(p, "&&")))
        refuse(p, "a POSIX class or an intersection");
    uint32_t low = read_character(p), high = low;
    if (low == SHORTHAND)
        return;
    if (in_class && strncmp(p->at, "-]", 2) != 0 && take(p, "-"))
        high = read_character(p);
    if (high < low || high == SHORTHAND)
        refuse(p, "a broken range");
    else
        add_range(p, low, high);
}

/* Spells the ranges that have been added, or all else, and empties the class. */
static gander_term spell_class(parser *p, bool negated)
{
    gander_term all = NOTHING;
    for (size_t low = 0, end; low <= LAST_CHARACTER; low = end) {
        bool inside = false;
        end = LAST_CHARACTER + 1;
        for (size_t i = 0; i < p->range_count; i++) {
            size_t from = p->ranges[i].low, after = (size_t)p->ranges[i].high + 1;
            inside |= from <= low && low < after;
            end = low < after ? min_size(end, low < from ? from : after) : end;
        }
        if (inside != negated)
            all = gander_either(p->g, all,
                                gander_spell_range(p->g, (uint32_t)low, (uint32_t)end - 1, p->how));
    }
    gander_grammar_spend(p->g, p->range_count * p->range_count / 8);
    p->range_count = 0;
    /* Raw text must not close its tag. That is no dead end while every '>' has an alternative. */
    if (p->how == SPELL_RAW && all == gander_word(p->g, ">"))
        return refuse(p, "a '>', which might end the tool's argument");
    return gander_then(p->g, TICK, all);
}

static gander_term read_class(parser *p)
{
    bool negated = take(p, "^");
    if (take(p, "]"))
        return refuse(p, "an empty class");
    while (!p->g->status && !take(p, "]"))
        read_range(p, true);
    return spell_class(p, negated);
}

/* ---- Expressions ---- */

static gander_term read_sequence(parser *p);

static gander_term read_group(parser *p)
{
    if (!take(p, "?:") && take(p, "?"))
        return refuse(p, "a lookaround, a flag or a named group");
    gander_term all = read_sequence(p);
    while (take(p, "|"))
        all = gander_either(p->g, all, read_sequence(p));
    return take(p, ")") ? all : refuse(p, "an unclosed group, or an anchor in a group");
}

static gander_term read_atom(parser *p)
{
    if (take(p, "("))
        return read_group(p);
    if (take(p, "["))
        return read_class(p);
    if (strchr("^*+?{", *p->at))
        return refuse(p, "a misplaced anchor or repeat");
    if (take(p, "."))
        add_ranges(p, L"\n\n\r\r\u2028\u2029", true);
    else
        read_range(p, false);
    return spell_class(p, false);
}

static uint32_t read_count(parser *p)
{
    if (!isdigit((uint8_t)*p->at))
        return refuse(p, "a broken repeat");
    char *end;
    unsigned long count = strtoul(p->at, &end, 10);
    p->at = end;
    return (uint32_t)min_size(count, MAX_WIDTH + 1);
}

static gander_term read_repeat(parser *p, gander_term atom)
{
    uint32_t least = 0, most = UNBOUNDED;
    if (take(p, "{")) {
        least = read_count(p);
        most = !take(p, ",") ? least : *p->at == '}' ? UNBOUNDED : read_count(p);
        if (!take(p, "}") || most < least)
            return refuse(p, "a broken repeat");
    } else if (take(p, "?")) {
        most = 1;
    } else if (take(p, "+")) {
        least = 1;
    } else if (!take(p, "*")) {
        return atom;
    }
    take(p, "?"); /* a lazy repeat matches the same strings */
    return gander_repeat(p->g, atom, least, most);
}

static gander_term read_sequence(parser *p)
{
    if (p->g->status || strchr("|)$", *p->at))
        return EMPTY;
    gander_term first = read_repeat(p, read_atom(p));
    return gander_then(p->g, first, read_sequence(p));
}

gander_term gander_pattern(gander_grammar *g, const char *pattern, gander_spelling how)
{
    parser p = {g, pattern, pattern, pattern + strlen(pattern), how};
    if (p.end - p.start > MAX_PATTERN_SOURCE_BYTES)
        return refuse(&p, "over 2000 bytes");
    gander_term all = NOTHING, anything = gander_repeat(g, gander_spell_any(g, how), 0, UNBOUNDED);
    do {
        gander_term before = take(&p, "^") ? EMPTY : anything;
        gander_term match = read_sequence(&p);
        all = gander_either(g, all, SEQUENCE(g, before, match, take(&p, "$") ? EMPTY : anything));
    } while (take(&p, "|"));
    if (p.at != p.end)
        return refuse(&p, "a misplaced anchor or bracket");
    return g->terms[all].width > MAX_WIDTH ? refuse(&p, "repeats that pass 10000 characters") : all;
}

/* ---- Formats ---- */

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" CLOCK ")"
#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define ATOM "[\\w%'+-]+"
#define LABEL "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"

const char *gander_format_pattern(const char *format)
{
    static const char *const formats[][2] = {
        {"date", "^" DATE "$"},
        {"time", "^" TIME "$"},
        {"date-time", "^" DATE "T" TIME "$"},
        {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
        {"email", "^" ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]{2,}$"},
        {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    };
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (!strcmp(format, formats[i][0]))
            return formats[i][1];
    return NULL;
}
