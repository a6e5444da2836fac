/* Conversion between float and decimal text, without printf, scanf or double. */
#ifndef FLOAT_TEXT_H
#define FLOAT_TEXT_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FLOAT_TEXT_MAX_DIGITS 9 /* enough to round-trip every float */
#define FLOAT_TEXT_SIZE 16      /* "-1.23456789e-38" and its terminator */

/* Writes `value` to `text` in the layout of "%.*g", with a terminator.
 *
 * `digit_count` is the number of significant digits; a value outside 1 to 9 selects 9.
 * Returns false, with an empty `text`, if `value` is not finite. */
bool float_text_format(char text[FLOAT_TEXT_SIZE], float value, uint8_t digit_count);

/* Parses the decimal number that fills [begin, end), with optional sign, fraction and exponent.
 *
 * A float printed with "%.9g" is recovered exactly; other text, to one unit in the last place.
 * Returns false, leaving `*value` unchanged, if the text is malformed or overflows a float. */
bool float_text_parse(const char *begin, const char *end, float *value);

#ifdef __cplusplus
}
#endif

#endif
