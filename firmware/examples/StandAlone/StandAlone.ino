// A pendulum that runs an exported policy, with no computer attached.
// Generate the policy in this directory: python -m export --output=DIRECTORY/actor.c
#include <Arduino.h>

#include "actor.h"

static_assert(ACTOR_OBSERVATION_SIZE == 3 && ACTOR_ACTION_SIZE == 1,
              "read_observation and apply_action handle 3 observations and 1 action");
static_assert(ACTOR_PERIOD_US > 0, "the policy records no control period");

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

const uint8_t MAX_FAULT_COUNT = 5;  // consecutive invalid observations

static actor_state state;
static uint32_t last_tick_us;
static uint8_t fault_count;
static bool is_stopped;

// Holds the safe action and lights the LED until the board is reset.
static void stop_control() {
  is_stopped = true;
  apply_safe_action();
  digitalWrite(LED_BUILTIN, HIGH);
}

void setup() {
  pinMode(DIRECTION_PIN, OUTPUT);
  pinMode(PWM_PIN, OUTPUT);
  pinMode(LED_BUILTIN, OUTPUT);
  apply_safe_action();
  if (actor_selftest() != 0) stop_control();
  actor_reset(&state);
  last_tick_us = micros();
}

void loop() {
  uint32_t elapsed_us = uint32_t(micros()) - last_tick_us;  // modulo 2^32
  if (is_stopped || elapsed_us < ACTOR_PERIOD_US) return;
  // Ticks stay on a fixed grid, and those that have already passed are skipped.
  last_tick_us += elapsed_us - elapsed_us % ACTOR_PERIOD_US;

  float observation[ACTOR_OBSERVATION_SIZE], action[ACTOR_ACTION_SIZE];
  read_observation(observation);
  bool is_fault = actor_act(&state, observation, action) != 0;
  apply_action(action);  // the policy's safe action after a fault
  fault_count = is_fault ? fault_count + 1 : 0;
  if (fault_count >= MAX_FAULT_COUNT) stop_control();
}
