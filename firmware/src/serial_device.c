#include "serial_device.h"

#include <math.h>
#include <string.h>

#define INITIAL_CRC 0xFFFFu
#define MAX_SEQUENCE_DIGITS 5
#define MAX_CRC_DIGITS 4

enum { HELLO = 'H', SIZES = 'S', READ = 'R', OBSERVATION = 'O', ACTION = 'A' };

/* Streams a reply, so that it needs no buffer. */
typedef struct {
  void (*write_byte)(uint8_t byte);
  uint16_t crc;
} reply_writer;

/* Returns the CRC-16/CCITT-FALSE after one more byte. */
static uint16_t update_crc(uint16_t crc, char character) {
  crc ^= (uint16_t)((uint16_t)(uint8_t)character << 8);
  for (uint8_t bit = 0; bit < 8; bit++) {
    crc = (uint16_t)(crc & 0x8000u ? (unsigned)crc << 1 ^ 0x1021u : (unsigned)crc << 1);
  }
  return crc;
}

static void write_character(reply_writer *writer, char character) {
  writer->crc = update_crc(writer->crc, character);
  writer->write_byte((uint8_t)character);
}

static void write_field(reply_writer *writer, const char *text) {
  write_character(writer, ' ');
  while (*text) write_character(writer, *text++);
}

static void write_integer_field(reply_writer *writer, uint16_t value) {
  char text[sizeof "65535"] = "";
  char *cursor = text + sizeof text - 1;
  do {
    *--cursor = (char)('0' + value % 10);
    value /= 10;
  } while (value != 0);
  write_field(writer, cursor);
}

static reply_writer begin_reply(const serial_device_config *config, char kind, uint16_t sequence) {
  reply_writer writer = {config->write_byte, INITIAL_CRC};
  write_character(&writer, kind);
  write_integer_field(&writer, sequence);
  return writer;
}

static void end_reply(const reply_writer *writer) {
  writer->write_byte('*');
  for (int shift = 12; shift >= 0; shift -= 4) {
    int digit = writer->crc >> shift & 0xF;
    writer->write_byte((uint8_t)(digit < 10 ? '0' + digit : 'A' + digit - 10));
  }
  writer->write_byte('\n');
}

static void send_sizes(const serial_device_config *config, uint16_t sequence) {
  reply_writer writer = begin_reply(config, SIZES, sequence);
  write_integer_field(&writer, config->observation_size);
  write_integer_field(&writer, config->action_size);
  end_reply(&writer);
}

/* After a sensor fault the reply has no values, which the controller counts as missing. */
static void send_observation(const serial_device_config *config, uint16_t sequence) {
  uint16_t size = config->observation_size;
  for (uint16_t index = 0; index < size; index++) config->observation[index] = NAN;
  config->read_observation(config->observation);
  bool is_finite = true;
  for (uint16_t index = 0; index < size; index++) {
    if (!isfinite(config->observation[index])) is_finite = false;
  }

  reply_writer writer = begin_reply(config, OBSERVATION, sequence);
  for (uint16_t index = 0; is_finite && index < size; index++) {
    char text[FLOAT_TEXT_SIZE];
    float_text_format(text, config->observation[index], config->digit_count);
    write_field(&writer, text);
  }
  end_reply(&writer);
}

/* Returns the value of a hexadecimal digit, or 16 for any other character. */
static uint8_t get_digit_value(char character) {
  if (character >= '0' && character <= '9') return (uint8_t)(character - '0');
  if (character >= 'A' && character <= 'F') return (uint8_t)(character - 'A' + 10);
  if (character >= 'a' && character <= 'f') return (uint8_t)(character - 'a' + 10);
  return 16;
}

/* Parses the 16-bit integer that fills [cursor, end). */
static bool parse_integer(const char *cursor, const char *end, uint8_t base, int max_digit_count,
                          uint16_t *value) {
  if (cursor == end || end - cursor > max_digit_count) return false;
  uint32_t integer = 0;
  for (; cursor < end; cursor++) {
    uint8_t digit = get_digit_value(*cursor);
    if (digit >= base) return false;
    integer = integer * base + digit;
  }
  *value = (uint16_t)integer;
  return integer <= 0xFFFFu;
}

/* Returns the first `character` in [begin, end), or `end`. */
static const char *find_character(const char *begin, const char *end, char character) {
  const char *match = (const char *)memchr(begin, character, (size_t)(end - begin));
  return match ? match : end;
}

/* Returns whether [cursor, end) is exactly `count` finite numbers, each preceded by spaces. */
static bool parse_values(const char *cursor, const char *end, float *values, uint16_t count) {
  for (uint16_t index = 0; index < count; index++) {
    while (cursor < end && *cursor == ' ') cursor++;
    const char *value_end = find_character(cursor, end, ' ');
    if (!float_text_parse(cursor, value_end, &values[index])) return false;
    cursor = value_end;
  }
  return cursor == end;
}

/* Returns the end of the line's body, or NULL if its CRC is missing or wrong. */
static const char *verify_crc(const char *line, const char *end) {
  const char *body_end = find_character(line, end, '*');
  uint16_t received_crc, crc = INITIAL_CRC;
  if (body_end == end || !parse_integer(body_end + 1, end, 16, MAX_CRC_DIGITS, &received_crc)) {
    return NULL;
  }
  for (; line < body_end; line++) crc = update_crc(crc, *line);
  return crc == received_crc ? body_end : NULL;
}

static void execute_line(serial_device *device, uint32_t now_ms) {
  const serial_device_config *config = device->config;
  const char *line = config->line, *end = line + device->line_length;
  if (end > line && end[-1] == '\r') end--;
  const char *body_end = verify_crc(line, end);
  if (!body_end || body_end - line < 2 || line[1] != ' ') return;

  char kind = line[0];
  const char *sequence_end = find_character(line + 2, body_end, ' ');
  uint16_t sequence, value_count = kind == ACTION ? config->action_size : 0;
  if (!parse_integer(line + 2, sequence_end, 10, MAX_SEQUENCE_DIGITS, &sequence)) return;
  if (!parse_values(sequence_end, body_end, config->action, value_count)) return;

  if (kind == HELLO) {
    send_sizes(config, sequence);
  } else if (kind == READ) {
    send_observation(config, sequence);
  } else if (kind == ACTION) {
    device->last_action_ms = now_ms;
    device->is_action_active = true;
    config->apply_action(config->action);
  }
}

void serial_device_init(serial_device *device, const serial_device_config *config) {
  memset(device, 0, sizeof *device);
  device->config = config;
  config->apply_safe_action();
}

void serial_device_receive_byte(serial_device *device, uint8_t byte, uint32_t now_ms) {
  if (byte == '\n') {
    if (!device->is_line_overlong) execute_line(device, now_ms);
    device->line_length = 0;
    device->is_line_overlong = false;
  } else if (device->line_length < device->config->line_size) {
    device->config->line[device->line_length++] = (char)byte;
  } else {
    device->is_line_overlong = true;
  }
}

void serial_device_check_watchdog(serial_device *device, uint32_t now_ms) {
  uint32_t elapsed_ms = now_ms - device->last_action_ms; /* modulo 2^32 */
  if (device->is_action_active && elapsed_ms >= device->config->watchdog_timeout_ms) {
    device->is_action_active = false;
    device->config->apply_safe_action();
  }
}
