/* A plain scan, with no index to keep: attention reads thousands of times more for each token. */
#include "engine/lookup.h"

gander_match gander_look_up(const gander_token *text, size_t count)
{
    gander_match match = {0};
    size_t after = 0;
    for (size_t end = count - 1; end && match.length < LONGEST_MATCH; end--) {
        size_t length = 0;
        while (length < end && length < LONGEST_MATCH &&
               text[end - 1 - length] == text[count - 1 - length])
            length++;
        if (length > match.length) {
            match = (gander_match){length};
            after = end;
        } else if (length && length == match.length) {
            match.contested |= text[end] != text[after];
        }
    }
    /* A match that runs into the end goes on with its own guesses, as a loop would. */
    for (; match.length && match.count < GANDER_MAX_DRAFTS; match.count++, after++)
        match.guesses[match.count] = after < count ? text[after] : match.guesses[after - count];
    return match;
}
