// Observes its last action, to test number conversion with AVR's 16-bit int and its libm.
#include <Arduino.h>
#include <serial_device.h>

static float last_action, observation_buffer, action_buffer;
static char line_buffer[SERIAL_DEVICE_LINE_SIZE(1)];
static serial_device device;
static const serial_device_config CONFIG = {
    &observation_buffer, 1, &action_buffer, 1, line_buffer, sizeof line_buffer, 9, 200,
    [](float *observation) { *observation = last_action; },
    [](const float *action) { last_action = *action; },
    []() { last_action = NAN; },
    [](uint8_t value) { Serial.write(value); },
};

void setup() {
  serial_device_init(&device, &CONFIG);
  Serial.begin(1000000);
}

void loop() {
  if (Serial.available()) serial_device_receive_byte(&device, Serial.read(), millis());
}
