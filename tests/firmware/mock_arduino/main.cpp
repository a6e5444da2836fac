// Runs a sketch in simulated time. Each input line, "MICROS A0 A1", runs setup() the first time
// and loop() afterwards, and is answered with "READ_COUNT SIGNED_PWM LED".
#include <Arduino.h>
#include <stdio.h>

static int pin_values[A1 + 1], read_count;
static unsigned long now_us;

void pinMode(uint8_t, uint8_t) {}
void digitalWrite(uint8_t pin, uint8_t value) { pin_values[pin] = value; }
void analogWrite(uint8_t pin, int value) { pin_values[pin] = value; }
unsigned long micros() { return uint32_t(now_us); }

int analogRead(uint8_t pin) {
  read_count += pin == A0;
  return pin_values[pin];
}

int main() {
  const int direction_pin = 8, pwm_pin = 9;
  void (*entry_point)() = setup;
  while (scanf("%lu %d %d", &now_us, &pin_values[A0], &pin_values[A1]) == 3) {
    entry_point();
    entry_point = loop;
    int signed_pwm = pin_values[direction_pin] ? -pin_values[pwm_pin] : pin_values[pwm_pin];
    printf("%d %d %d\n", read_count, signed_pwm, pin_values[LED_BUILTIN]);
    fflush(stdout);
  }
}
