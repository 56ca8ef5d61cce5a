/* A Modbus server on libmodbus, with a planted fault: once holding register 0 has a certain value,
 * a read uses register 7 as an index. */
#include <modbus/modbus.h>
#include <stdlib.h>

static int *reads;

static void count_read(const uint16_t *registers) {
  if (registers[0] == 0xC0DE)
    reads[registers[7]]++;
}

int main(void) {
  modbus_t *modbus = modbus_new_tcp("127.0.0.1", 1502);
  modbus_mapping_t *mapping = modbus_mapping_new(64, 64, 64, 64);
  int listener = modbus_tcp_listen(modbus, 1);
  reads = calloc(8, sizeof *reads);
  while (modbus_tcp_accept(modbus, &listener) >= 0) {
    uint8_t request[MODBUS_TCP_MAX_ADU_LENGTH];
    int size;
    while ((size = modbus_receive(modbus, request)) > 0) {
      if (request[7] == MODBUS_FC_READ_HOLDING_REGISTERS)
        count_read(mapping->tab_registers);
      modbus_reply(modbus, request, size, mapping);
    }
    modbus_close(modbus);
  }
  return 1;
}
