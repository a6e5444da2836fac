// A pendulum that is driven by `python -m serving --port=PORT`.
#include <Arduino.h>
#include <serial_device.h>

#ifndef BAUD_RATE
#define BAUD_RATE 115200
#endif

// Wiring: an absolute angle sensor, a tachometer, and a motor driver in current mode.
const uint8_t ANGLE_PIN = A0;  // one turn over the ADC's range, with 0 hanging
const uint8_t SPEED_PIN = A1;  // +-MAX_SPEED over the ADC's range
const uint8_t DIRECTION_PIN = 8;
const uint8_t PWM_PIN = 9;
const float MAX_SPEED = 10;  // rad/s
const float MAX_TORQUE = 2;  // N m, at a duty cycle of 100%

static void read_observation(float *observation) {
  float angle = (analogRead(ANGLE_PIN) - 512) * float(PI / 512);  // 0 is upright
  observation[0] = cosf(angle);
  observation[1] = sinf(angle);
  observation[2] = (analogRead(SPEED_PIN) - 512) * (MAX_SPEED / 512);
}

static void apply_action(const float *action) {
  float duty_cycle = fminf(fabsf(action[0]) / MAX_TORQUE, 1);
  digitalWrite(DIRECTION_PIN, action[0] < 0 ? HIGH : LOW);
  analogWrite(PWM_PIN, int(duty_cycle * 255 + 0.5f));
}

static void apply_safe_action() { analogWrite(PWM_PIN, 0); }

static void write_byte(uint8_t value) { Serial.write(value); }

const uint16_t OBSERVATION_SIZE = 3, ACTION_SIZE = 1;
const uint8_t DIGIT_COUNT = 6;
const uint32_t WATCHDOG_TIMEOUT_MS = 200;  // must exceed the control period

static float observation_buffer[OBSERVATION_SIZE], action_buffer[ACTION_SIZE];
static char line_buffer[SERIAL_DEVICE_LINE_SIZE(ACTION_SIZE)];
static const serial_device_config CONFIG = {
    observation_buffer, OBSERVATION_SIZE,
    action_buffer, ACTION_SIZE,
    line_buffer, sizeof line_buffer,
    DIGIT_COUNT, WATCHDOG_TIMEOUT_MS,
    read_observation, apply_action, apply_safe_action, write_byte,
};
static serial_device device;

void setup() {
  pinMode(DIRECTION_PIN, OUTPUT);
  pinMode(PWM_PIN, OUTPUT);
  serial_device_init(&device, &CONFIG);
  Serial.begin(BAUD_RATE);
}

void loop() {
  // One byte per iteration, so that continuous input cannot starve the watchdog.
  if (Serial.available()) serial_device_receive_byte(&device, Serial.read(), millis());
  serial_device_check_watchdog(&device, millis());
}
