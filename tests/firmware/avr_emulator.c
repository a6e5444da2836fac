/* A 16 MHz ATmega328P under simavr, for ctypes. Time advances only in run_emulator. */
#include <simavr/avr_adc.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdbool.h>
#include <stdlib.h>

#define CYCLES_PER_MICROSECOND 16
#define SUPPLY_MILLIVOLTS 5000
#define STACK_POINTER_ADDRESS 0x5D

typedef struct {
  avr_t *avr;
  bool is_input_full;
  uint8_t *output;
  int output_length, output_size;
  unsigned min_stack_pointer;
} emulator;

static avr_irq_t *get_uart_irq(emulator *self, int index) {
  return avr_io_getirq(self->avr, AVR_IOCTL_UART_GETIRQ('0'), index);
}

static void handle_uart_event(avr_irq_t *irq, uint32_t value, void *context) {
  emulator *self = context;
  if (irq->irq == UART_IRQ_OUT_XON) self->is_input_full = false;
  if (irq->irq == UART_IRQ_OUT_XOFF) self->is_input_full = value != 0;
  if (irq->irq == UART_IRQ_OUTPUT && self->output_length < self->output_size) {
    self->output[self->output_length++] = (uint8_t)value;
  }
}

emulator *create_emulator(const char *elf_path) {
  elf_firmware_t firmware = {0};
  if (elf_read_firmware(elf_path, &firmware) != 0) return NULL;
  firmware.frequency = CYCLES_PER_MICROSECOND * 1000000;
  firmware.vcc = firmware.avcc = firmware.aref = SUPPLY_MILLIVOLTS;
  emulator *self = calloc(1, sizeof *self);
  self->avr = avr_make_mcu_by_name("atmega328p");
  avr_init(self->avr);
  avr_load_firmware(self->avr, &firmware);
  self->min_stack_pointer = self->avr->ramend;
  uint32_t uart_flags = 0; /* no console echo, and no sleeping when the firmware polls */
  avr_ioctl(self->avr, AVR_IOCTL_UART_SET_FLAGS('0'), &uart_flags);
  for (int index = UART_IRQ_OUTPUT; index <= UART_IRQ_OUT_XOFF; index++) {
    avr_irq_register_notify(get_uart_irq(self, index), handle_uart_event, self);
  }
  return self;
}

void destroy_emulator(emulator *self) {
  avr_terminate(self->avr);
  free(self);
}

/* Queues all of `input` on the UART, then runs for `microseconds`.
 * Returns the number of bytes written to `output`, or -1 if the CPU stopped. */
int run_emulator(emulator *self, const uint8_t *input, int input_length, int microseconds,
                 uint8_t *output, int output_size) {
  avr_t *avr = self->avr;
  self->output = output;
  self->output_size = output_size;
  self->output_length = 0;
  avr_cycle_count_t duration = (avr_cycle_count_t)microseconds * CYCLES_PER_MICROSECOND;
  avr_cycle_count_t end_cycle = avr->cycle + duration;
  for (int index = 0; index < input_length || avr->cycle < end_cycle;) {
    if (index < input_length && !self->is_input_full) {
      avr_raise_irq(get_uart_irq(self, UART_IRQ_INPUT), input[index++]);
      end_cycle = avr->cycle + duration;
    }
    if (avr_run(avr) != cpu_Running) return -1;
    /* A prologue writes the stack pointer's two bytes with interrupts disabled. */
    const uint8_t *bytes = avr->data + STACK_POINTER_ADDRESS;
    unsigned stack_pointer = bytes[0] | bytes[1] << 8;
    if (avr->sreg[S_I] && !avr->interrupt_state && stack_pointer < self->min_stack_pointer) {
      self->min_stack_pointer = stack_pointer;
    }
  }
  return self->output_length;
}

void set_analog_input(emulator *self, int channel, int millivolts) {
  avr_raise_irq(avr_io_getirq(self->avr, AVR_IOCTL_ADC_GETIRQ, channel), (uint32_t)millivolts);
}

int read_register(emulator *self, int address) { return self->avr->data[address]; }

int get_peak_stack_size(emulator *self) { return self->avr->ramend - self->min_stack_pointer; }
