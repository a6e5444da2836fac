// The part of the Arduino API that the StandAlone sketch uses.
#pragma once
#include <math.h>
#include <stdint.h>

#define PI 3.1415926535897932384626433832795
enum { LOW = 0, HIGH = 1, OUTPUT = 1, LED_BUILTIN = 13, A0 = 14, A1 = 15 };

void pinMode(uint8_t pin, uint8_t mode);
void digitalWrite(uint8_t pin, uint8_t value);
void analogWrite(uint8_t pin, int value);
int analogRead(uint8_t pin);
unsigned long micros();
void setup();
void loop();
