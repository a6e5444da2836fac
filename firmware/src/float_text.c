#include "float_text.h"

#include <math.h>

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "-ffast-math and -ffinite-math-only remove the checks for NaN and infinity"
#endif

#define MAX_POWER 63 /* beyond it, a 9-digit integer overflows or underflows a float */
#define SATURATED_EXPONENT 100000L
#define HIGH_BIT UINT32_C(0x80000000)

/* mantissa * 2^exponent, with the mantissa's high bit set. The 8 bits that it has over a float
 * absorb the rounding errors of scaling; double cannot be used, because it has 32 bits on AVR. */
typedef struct {
  uint32_t mantissa;
  int exponent;
} extended_float;

/* Entry i is 10^(2^i), or its reciprocal. */
static const extended_float POSITIVE_POWERS[] = {
    {0xA0000000, -28}, {0xC8000000, -25}, {0x9C400000, -18},
    {0xBEBC2000, -5}, {0x8E1BC9BF, 22}, {0x9DC5ADA8, 75},
};
static const extended_float NEGATIVE_POWERS[] = {
    {0xCCCCCCCD, -35}, {0xA3D70A3D, -38}, {0xD1B71759, -45},
    {0xABCC7712, -58}, {0xE69594BF, -85}, {0xCFB11EAD, -138},
};

/* Returns number * 10^power, for |power| <= MAX_POWER. */
static extended_float scale_by_power_of_ten(extended_float number, int power) {
  const extended_float *factor = power < 0 ? NEGATIVE_POWERS : POSITIVE_POWERS;
  for (int bits = power < 0 ? -power : power; bits != 0; bits >>= 1, factor++) {
    if (!(bits & 1)) continue;
    uint64_t product = (uint64_t)number.mantissa * factor->mantissa;
    number.mantissa = (uint32_t)(product >> 32);
    number.exponent += factor->exponent + 32;
    if (!(number.mantissa & HIGH_BIT)) {
      number.mantissa = (uint32_t)(product >> 31);
      number.exponent--;
    }
  }
  return number;
}

/* Returns the nearest integer to a number in [0.5, 2^31). */
static uint32_t round_to_integer(extended_float number) {
  return ((number.mantissa >> (-number.exponent - 1)) + 1) >> 1;
}

/* Writes `digit_count` digits of a positive `magnitude`. Returns the first one's power of ten. */
static int compute_digits(char *digits, float magnitude, int digit_count) {
  int binary_exponent;
  float fraction = frexpf(magnitude, &binary_exponent);
  extended_float number = {(uint32_t)ldexpf(fraction, 32), binary_exponent - 32};
  uint32_t limit = 1;
  for (int index = 0; index < digit_count; index++) limit *= 10;

  /* The estimate from log10(2) is exact or one too low. */
  int exponent = (int)floorf((float)(binary_exponent - 1) * 0.30103f);
  uint32_t integer;
  for (;; exponent++) {
    integer = round_to_integer(scale_by_power_of_ten(number, digit_count - 1 - exponent));
    if (integer < limit) break;
  }
  for (int index = digit_count - 1; index >= 0; index--, integer /= 10) {
    digits[index] = (char)('0' + integer % 10);
  }
  return exponent;
}

bool float_text_format(char text[FLOAT_TEXT_SIZE], float value, uint8_t digit_count) {
  *text = '\0';
  if (!isfinite(value)) return false;
  if (digit_count < 1 || digit_count > FLOAT_TEXT_MAX_DIGITS) digit_count = FLOAT_TEXT_MAX_DIGITS;

  char digits[FLOAT_TEXT_MAX_DIGITS] = {'0'};
  int exponent = value == 0 ? 0 : compute_digits(digits, fabsf(value), digit_count);
  int last_index = value == 0 ? 0 : digit_count - 1;
  while (last_index > 0 && digits[last_index] == '0') last_index--;
  bool is_scientific = exponent < -4 || exponent >= digit_count;
  int units_index = is_scientific ? 0 : exponent; /* negative if zeros precede the digits */
  if (last_index < units_index) last_index = units_index;

  if (signbit(value)) *text++ = '-';
  for (int index = units_index < 0 ? units_index : 0; index <= last_index; index++) {
    if (index == units_index + 1) *text++ = '.';
    *text++ = index < 0 ? '0' : digits[index];
  }
  if (is_scientific) {
    int magnitude = exponent < 0 ? -exponent : exponent;
    *text++ = 'e';
    *text++ = exponent < 0 ? '-' : '+';
    *text++ = (char)('0' + magnitude / 10);
    *text++ = (char)('0' + magnitude % 10);
  }
  *text = '\0';
  return true;
}

static bool is_digit(char character) { return character >= '0' && character <= '9'; }

/* Advances `*cursor` past an optional sign. Returns whether it is a minus. */
static bool parse_sign(const char **cursor, const char *end) {
  if (*cursor == end || (**cursor != '-' && **cursor != '+')) return false;
  return *(*cursor)++ == '-';
}

/* Parses the signed integer that fills [cursor, end). Its magnitude saturates. */
static bool parse_exponent(const char *cursor, const char *end, int32_t *exponent) {
  bool is_negative = parse_sign(&cursor, end);
  if (cursor == end) return false;
  int32_t magnitude = 0;
  for (; cursor < end; cursor++) {
    if (!is_digit(*cursor)) return false;
    if (magnitude < SATURATED_EXPONENT) magnitude = magnitude * 10 + (*cursor - '0');
  }
  *exponent = is_negative ? -magnitude : magnitude;
  return true;
}

/* Returns integer * 10^power, which is infinite on overflow. */
static float convert_to_float(uint32_t integer, int32_t power) {
  if (integer == 0 || power < -MAX_POWER) return 0;
  if (power > MAX_POWER) return INFINITY;
  extended_float number = {integer, 0};
  for (; !(number.mantissa & HIGH_BIT); number.exponent--) number.mantissa <<= 1;
  number = scale_by_power_of_ten(number, (int)power);
  return ldexpf((float)number.mantissa, number.exponent);
}

bool float_text_parse(const char *begin, const char *end, float *value) {
  const char *cursor = begin;
  bool is_negative = parse_sign(&cursor, end), has_digit = false, has_point = false;
  uint32_t integer = 0;
  int32_t power = 0, exponent = 0;
  for (; cursor < end && *cursor != 'e' && *cursor != 'E'; cursor++) {
    if (*cursor == '.' && !has_point) {
      has_point = true;
      continue;
    }
    if (!is_digit(*cursor)) return false;
    has_digit = true;
    if (has_point) power--;
    if (integer < UINT32_C(100000000)) {
      integer = integer * 10 + (uint32_t)(*cursor - '0');
    } else {
      power++; /* digits after the ninth significant one are truncated */
    }
  }
  if (!has_digit || (cursor < end && !parse_exponent(cursor + 1, end, &exponent))) return false;

  float magnitude = convert_to_float(integer, power + exponent);
  if (!isfinite(magnitude)) return false;
  *value = is_negative ? -magnitude : magnitude;
  return true;
}
