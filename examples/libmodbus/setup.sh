# One of libmodbus's own examples. backtalk traces a system library that is named like the program.
cc -O2 -o modbus-server "$STOCK/usr/share/doc/libmodbus-dev/examples/bandwidth-server-many-up.c" \
  -I/usr/include/modbus -lmodbus
