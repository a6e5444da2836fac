/* The device's side of the serial protocol of `python -m serving`: KIND SEQUENCE VALUE...*CRC.
 *
 * The caller owns all memory. The functions are not reentrant: call them from the main loop,
 * not from an interrupt handler. */
#ifndef SERIAL_DEVICE_H
#define SERIAL_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "float_text.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The longest line from the controller: "A 65535", the values, "*FFFF" and a carriage return. */
#define SERIAL_DEVICE_LINE_SIZE(action_size) (13 + FLOAT_TEXT_SIZE * (action_size))

typedef struct {
  float *observation; /* work buffer of observation_size values */
  uint16_t observation_size;
  float *action; /* work buffer of action_size values; valid only during apply_action */
  uint16_t action_size;
  char *line; /* work buffer of line_size bytes; see SERIAL_DEVICE_LINE_SIZE */
  size_t line_size;
  uint8_t digit_count; /* significant digits sent for each observation, 1 to 9 */
  uint32_t watchdog_timeout_ms;

  /* Fills `observation`. An entry that is left unset or is not finite reports a sensor fault. */
  void (*read_observation)(float *observation);
  /* Receives action_size finite values, which it must clamp to the actuator's range. */
  void (*apply_action)(const float *action);
  void (*apply_safe_action)(void);
  void (*write_byte)(uint8_t byte);
} serial_device_config;

/* The members are private. */
typedef struct {
  const serial_device_config *config;
  size_t line_length;
  uint32_t last_action_ms;
  bool is_line_overlong;
  bool is_action_active;
} serial_device;

/* Resets `device` and applies the safe action. `config` must outlive `device`. */
void serial_device_init(serial_device *device, const serial_device_config *config);

/* Processes one received byte. A newline executes the line, unless it is truncated, corrupt or
 * overlong, or has a non-finite value or the wrong number of values. */
void serial_device_receive_byte(serial_device *device, uint8_t byte, uint32_t now_ms);

/* Applies the safe action, once, when no valid action has arrived for watchdog_timeout_ms.
 * Call it on every iteration of the main loop. `now_ms` may wrap around at 2^32, and must not
 * precede the time given to serial_device_receive_byte. */
void serial_device_check_watchdog(serial_device *device, uint32_t now_ms);

#ifdef __cplusplus
}
#endif

#endif
