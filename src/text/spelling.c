#include "text/spelling.h"

#include <math.h>
#include <utf8proc.h>

#define FRACTION_UNIT ((uint64_t)1e18)
#define MAX_EXPONENT 99

/* ---- Numerals: UTF-8, escapes and decimals all write a range of numbers digit by digit ---- */

typedef gander_term digit_speller(gander_grammar *g, uint32_t low, uint32_t high);

typedef struct {
    uint64_t base;
    digit_speller *first, *later;
    bool drops_zeroes; /* at the end */
} notation;

static gander_term numerals(gander_grammar *g, notation n, uint64_t low, uint64_t high,
                            uint64_t unit);

/* Likewise, where whatever the first digit is, the same ones may follow. */
static gander_term block(gander_grammar *g, notation n, uint64_t low, uint64_t high, uint64_t unit)
{
    gander_term first = n.first(g, (uint32_t)(low / unit), (uint32_t)(high / unit));
    if (unit == 1)
        return first;
    n.first = n.later;
    gander_term rest = numerals(g, n, low % unit, high % unit, unit / n.base);
    return gander_then(g, first, n.drops_zeroes && !(low % unit) ? optional(g, rest) : rest);
}

/* The numbers from `low` to `high`, with a first digit that counts in `unit`s. */
static gander_term numerals(gander_grammar *g, notation n, uint64_t low, uint64_t high,
                            uint64_t unit)
{
    gander_term all = NOTHING;
    for (uint64_t end; low <= high; low = end) {
        end = low % unit ? low - low % unit + unit : high + 1 - (high + 1) % unit;
        end = end <= low || end > high ? high + 1 : end;
        all = gander_either(g, all, block(g, n, low, end - 1, unit));
    }
    return all;
}

static gander_term decimal(gander_grammar *g, uint32_t low, uint32_t high)
{
    return gander_byte(g, '0' + low, '0' + (high < 9 ? high : 9));
}

static gander_term hexadecimal(gander_grammar *g, uint32_t low, uint32_t high)
{
    uint32_t letter = low > 10 ? low : 10;
    gander_term letters = gander_either(g, gander_byte(g, 'a' + letter - 10, 'a' + high - 10),
                                        gander_byte(g, 'A' + letter - 10, 'A' + high - 10));
    return gander_either(g, decimal(g, low, high), letters);
}

/* ---- Characters ---- */

static gander_term continuation(gander_grammar *g, uint32_t low, uint32_t high)
{
    return gander_byte(g, 0x80 + low, 0x80 + high);
}

static gander_term escape(gander_grammar *g, uint32_t low, uint32_t high)
{
    gander_term digits = numerals(g, (notation){16, hexadecimal, hexadecimal}, low, high, 0x1000);
    return gander_then(g, gander_word(g, "\\u"), digits);
}

static gander_term low_surrogate(gander_grammar *g, uint32_t low, uint32_t high)
{
    return escape(g, 0xdc00 + low, 0xdc00 + high);
}

/* Runs of code points that are written alike. Surrogates are in none. */
static const struct {
    uint32_t low, high;
    uint32_t unit, lead; /* of the first byte of UTF-8 */
    bool plain, escaped; /* in JSON, may stand for itself, and may be written with \u */
} runs[] = {
    {0, 0x1f, 1, 0, false, true},
    {' ', '!', 1, 0, true, false},
    {'"', '"', 1, 0, false, false},
    {'#', '=', 1, 0, true, false},
    {'>', '>', 1, 0, true, true}, /* so that JSON can always avoid closing a tag */
    {'?', '[', 1, 0, true, false},
    {'\\', '\\', 1, 0, false, false},
    {']', '~', 1, 0, true, false},
    {0x7f, 0x7f, 1, 0, true, true},
    {0x80, 0x7ff, 1 << 6, 0xc0, true, true},
    {0x800, 0xd7ff, 1 << 12, 0xe0, true, true},
    {0xe000, 0xffff, 1 << 12, 0xe0, true, true},
    {0x10000, LAST_CHARACTER, 1 << 18, 0xf0, true, true},
};

static gander_term long_escapes(gander_grammar *g, uint32_t low, uint32_t high)
{
    const uint32_t shift = (0xd800 << 10) - 0x10000;
    if (high <= 0xffff)
        return escape(g, low, high);
    return numerals(g, (notation){1 << 10, escape, low_surrogate}, low + shift, high + shift,
                    1 << 10);
}

static gander_term short_escapes(gander_grammar *g, uint32_t low, uint32_t high)
{
    static const uint8_t meant[] = "\"\\\b\f\n\r\t", written[] = "\"\\bfnrt";
    gander_term letters = NOTHING;
    for (size_t i = 0; meant[i]; i++)
        if (low <= meant[i] && meant[i] <= high)
            letters = gander_either(g, letters, gander_byte(g, written[i], written[i]));
    return letters ? gander_then(g, gander_word(g, "\\"), letters) : NOTHING;
}

gander_term gander_spell_range(gander_grammar *g, uint32_t low, uint32_t high, gander_spelling how)
{
    const notation utf8 = {1 << 6, gander_byte, continuation};
    bool json = how == SPELL_JSON;
    gander_term all = json ? short_escapes(g, low, high) : NOTHING;
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        uint32_t from = (uint32_t)max_size(low || json ? low : 1, runs[i].low);
        uint32_t to = (uint32_t)min_size(high, runs[i].high), shift = runs[i].lead * runs[i].unit;
        if (from <= to && (!json || runs[i].plain))
            all = gander_either(g, all, numerals(g, utf8, from + shift, to + shift, runs[i].unit));
        if (from <= to && json && runs[i].escaped)
            all = gander_either(g, all, long_escapes(g, from, to));
    }
    return all;
}

gander_term gander_spell_any(gander_grammar *g, gander_spelling how)
{
    if (g->any_character[how])
        return g->any_character[how];
    gander_term all = gander_spell_range(g, 0, LAST_CHARACTER, how);
    if (how == SPELL_JSON)
        all = gander_either(g, all, gander_either(g, escape(g, ' ', '~'), gander_word(g, "\\/")));
    return g->any_character[how] = gander_then(g, TICK, all);
}

static gander_term character(gander_grammar *g, uint32_t code, gander_spelling how)
{
    gander_term rare = NOTHING, *known = code < 0x80 ? &g->ascii[how][code] : &rare;
    if (!*known)
        *known = gander_then(g, TICK, gander_spell_range(g, code, code, how));
    return *known;
}

gander_term gander_spell_text(gander_grammar *g, const char *text, size_t bytes,
                              gander_spelling how)
{
    gander_term rest = EMPTY;
    for (size_t at = bytes; at-- && gander_grammar_spend(g, 1);) {
        int32_t code; /* there is none in the middle of a character */
        if (utf8proc_iterate((const uint8_t *)text + at, (ssize_t)(bytes - at), &code) > 0)
            rest = gander_then(g, character(g, (uint32_t)code, how), rest);
    }
    return rest;
}

/* ---- Numbers ---- */

typedef struct {
    uint64_t whole, fraction; /* the fraction has 18 places */
} fixed_point;

/* A bound with at most 15 digits, so that it is the decimal that was meant. It rounds `inwards`,
 * which is 1 or -1. */
static fixed_point fixed_point_of(double bound, int inwards, bool whole)
{
    if (bound >= 0x1p53) /* it may have been rounded outwards as it was read */
        bound = nextafter(bound, inwards * (double)INFINITY);
    if (bound >= 0x1p63)
        return (fixed_point){(uint64_t)INT64_MAX + (inwards > 0)};
    uint64_t scale = 1;
    while (!whole && fmax(bound, 0.1) * (double)scale < 1e14)
        scale *= 10;
    uint64_t scaled = (uint64_t)round(bound * (double)scale);
    if (((double)scaled / (double)scale - bound) * inwards < 0)
        scaled += (uint64_t)inwards;
    return (fixed_point){scaled / scale, scaled % scale * (FRACTION_UNIT / scale)};
}

static gander_term naturals(gander_grammar *g, uint64_t low, uint64_t high)
{
    gander_term all = NOTHING;
    for (uint64_t unit = 1; low <= high; unit *= 10) {
        uint64_t last = high / 10 < unit ? high : unit * 10 - 1;
        all = gander_either(g, all, numerals(g, (notation){10, decimal, decimal}, low, last, unit));
        low = low > last ? low : last + 1;
    }
    return all;
}

static gander_term fractions(gander_grammar *g, uint64_t low, uint64_t high)
{
    gander_term digits =
        numerals(g, (notation){10, decimal, decimal, true}, low, high, FRACTION_UNIT / 10);
    gander_term fraction = gander_then(g, gander_word(g, "."), digits);
    return low ? fraction : optional(g, fraction);
}

static gander_term decimals(gander_grammar *g, fixed_point low, fixed_point high)
{
    gander_term all = NOTHING;
    if (low.whole > high.whole)
        return all;
    gander_term first = naturals(g, low.whole, low.whole),
                last = naturals(g, high.whole, high.whole);
    if (low.whole == high.whole)
        return gander_then(g, first, fractions(g, low.fraction, high.fraction));
    all = gander_then(g, naturals(g, low.whole + 1, high.whole - 1),
                      fractions(g, 0, FRACTION_UNIT - 1));
    all =
        gander_either(g, all, gander_then(g, first, fractions(g, low.fraction, FRACTION_UNIT - 1)));
    return gander_either(g, all, gander_then(g, last, fractions(g, 0, high.fraction)));
}

static gander_term exponents(gander_grammar *g, gander_term sign, int low, int high)
{
    if (high < 0)
        return NOTHING;
    gander_term digits = naturals(g, low > 0 ? (uint64_t)low : 0, (uint64_t)high);
    gander_term mark = gander_either(g, gander_word(g, "e"), gander_word(g, "E"));
    return SEQUENCE(g, mark, sign, optional(g, gander_word(g, "0")), digits);
}

/* Numbers such as 2.5e-7, in the decades that lie wholly within the bounds. */
static gander_term scientific(gander_grammar *g, double low, double high)
{
    int least = (int)fmax(floor(log10(low)), -MAX_EXPONENT);
    int most = (int)fmax(fmin(floor(log10(high)) - 1, MAX_EXPONENT), -MAX_EXPONENT - 1);
    least += pow(10, least) < low;
    most -= pow(10, most + 1) > high;
    gander_term up = exponents(g, optional(g, gander_word(g, "+")), least, most);
    gander_term down = exponents(g, gander_word(g, "-"), -most, -least);
    return SEQUENCE(g, decimal(g, 1, 9), fractions(g, 0, FRACTION_UNIT - 1),
                    gander_either(g, up, down));
}

static gander_term magnitudes(gander_grammar *g, double low, double high, bool whole)
{
    low = fmax(low, 0);
    if (low > high || isinf(low))
        return NOTHING;
    fixed_point from = fixed_point_of(low, 1, whole), to = fixed_point_of(high, -1, whole);
    if (whole)
        return naturals(g, from.whole, to.whole);
    return gander_either(g, decimals(g, from, to), scientific(g, low, high));
}

gander_term gander_spell_numbers(gander_grammar *g, double low, double high, bool whole)
{
    gander_term below = low < 0 ? magnitudes(g, -high, -low, whole) : NOTHING;
    return gander_either(g, gander_then(g, gander_word(g, "-"), below),
                         magnitudes(g, low, high, whole));
}
