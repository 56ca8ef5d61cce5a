/* A server whose fault lies behind a length, a CRC and a nonce that changes with each request.
   A frame is: kind (1), length of the body (2), body, CRC-32 of all that (4); all big-endian. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum kind { HELLO = 1, PUT };
#define NONCE_BYTES 8

static char nonce[NONCE_BYTES + 1];

static uint32_t crc32(const unsigned char *data, size_t size) {
  uint32_t crc = ~0u;
  while (size--) {
    crc ^= *data++;
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xedb88320 & -(crc & 1));
  }
  return ~crc;
}

static void issue_nonce(int fd) {
  unsigned char noise[NONCE_BYTES];
  if (getrandom(noise, sizeof noise, 0) != sizeof noise) exit(1);
  for (int i = 0; i < NONCE_BYTES; i++) nonce[i] = 'a' + noise[i] % 26;
  dprintf(fd, "ok nonce=%s\n", nonce);
}

__attribute__((noinline)) static void store(const unsigned char *value, size_t size) {
  static volatile unsigned char stored[12];
  if (size > sizeof stored) abort();
  while (size--) stored[size] = value[size];
}

static int serve_request(FILE *in, int fd) {
  static unsigned char frame[3 + 0xffff];
  uint32_t crc;
  if (fread(frame, 1, 3, in) != 3) return 0;
  size_t size = frame[1] << 8 | frame[2];
  const unsigned char *body = frame + 3;
  if (fread(frame + 3, 1, size, in) != size || fread(&crc, 4, 1, in) != 1) return 0;
  if (ntohl(crc) != crc32(frame, 3 + size)) {
    dprintf(fd, "error checksum\n");
    return 0;
  }
  if (frame[0] == HELLO) {
    issue_nonce(fd);
  } else if (frame[0] != PUT) {
    dprintf(fd, "error unknown\n");
  } else if (!*nonce || size < NONCE_BYTES || memcmp(body, nonce, NONCE_BYTES)) {
    dprintf(fd, "error stale\n");
  } else {
    store(body + NONCE_BYTES, size - NONCE_BYTES);
    issue_nonce(fd);
  }
  return 1;
}

int main(void) {
  struct sockaddr_in address = {AF_INET, htons(7118), {htonl(INADDR_LOOPBACK)}, {0}};
  int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  signal(SIGPIPE, SIG_IGN);
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8)) return 2;
  for (;;) {
    int fd = accept(listener, NULL, NULL);
    FILE *in = fdopen(fd, "r");
    *nonce = 0;
    while (serve_request(in, fd)) continue;
    fclose(in);
  }
}
