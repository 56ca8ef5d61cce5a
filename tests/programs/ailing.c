/* A line server with a login, whose troubles outlast a connection. Usage: ailing [NAME=VALUE...]
 *
 * It never says why it fails, so a diagnosis cannot come from its output. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/time.h>
#include <unistd.h>

/* The same, but its operands are not logged, so a campaign meets only the faults in its seeds. */
#define strcmp strcoll

#define SLOTS 3

static char **options;
static int client, logged_in, armed, was_armed, doomed, slots_held, rekeyed, banned, muddled, used;
static struct sockaddr_in peer;
static volatile int sink;

static const char *option(const char *name)
{
    for (char **each = options; *each; each++)
        if (!strncmp(*each, name, strlen(name)))
            return *each + strlen(name);
    return NULL;
}

static void say(const char *text)
{
    char line[128];
    int size = snprintf(line, sizeof line, "%s\r\n", text);
    sendto(client, line, size, MSG_NOSIGNAL, option("udp") ? (void *)&peer : NULL, sizeof peer);
}

static __attribute__((noinline)) void fall(void) { sink = *(volatile int *)(long)(sink & 0); }

static int can_write(const char *path) { return !close(open(path, O_WRONLY | O_CREAT, 0600)); }

static __attribute__((noinline)) void fidget(void)
{
    unsigned bits = 0;
    sink = getrandom(&bits, sizeof bits, 0);
    for (unsigned turns = 1u << bits % 8; turns; turns--)
        sink++;
}

static void roll(const char *guess)
{
    char text[32];
    unsigned number = 0;
    sink = getrandom(&number, sizeof number, 0);
    if (*guess && strtoul(guess, NULL, 10) == number)
        fall();
    sprintf(text, "200 %u", number);
    say(text);
}

static void open_passive(void)
{
    /* It announces another host, which a client must not believe. */
    struct sockaddr_in any = {AF_INET, htons(5000), {0}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3, 0}, sizeof(struct timeval));
    sink = bind(fd, (void *)&any, sizeof any) + listen(fd, 1);
    say("227 Entering Passive Mode (192,0,2,3,19,136)");
    int data = accept(fd, (void *)&any, &(socklen_t){sizeof any});
    getsockname(data, (void *)&any, &(socklen_t){sizeof any});
    printf("data to %s\n", data < 0 ? "none" : inet_ntoa(any.sin_addr));
    close(data), close(fd);
}

/* Returns whether the connection stays open. */
static int handle(const char *line)
{
    char verb[16] = "", word[256] = "";
    sscanf(line, "%15s %255s", verb, word);
    if (option("delay=")) usleep(1000 * atoi(option("delay=")));
    if (muddled) say("500 what?");
    else if (!strcmp(verb, "QUIT")) return say("221 bye"), 0;
    else if (!strcmp(verb, "USER")) say("331 password?");
    else if (!strcmp(verb, "PASS") && slots_held >= SLOTS) say("421 too many users");
    else if (!strcmp(verb, "PASS") && banned) say("421 too many failed logins");
    else if (!strcmp(verb, "PASS")) say((logged_in = !rekeyed && !strcmp(word, "secret")) ? "230 in" : "530 wrong");
    else if (!strcmp(verb, "TAKE")) say(used++ ? "550 gone" : "250 taken");
    else if (!logged_in && !option("udp")) say("530 log in first");
    else if (!strcmp(verb, "NOOP")) say("200 ok");
    else if (!strcmp(verb, "HOLD")) slots_held++, say("250 held");
    else if (!strcmp(verb, "REKEY")) rekeyed = 1, say("250 changed");
    else if (!strcmp(verb, "BAN")) banned = 1, say("250 banned");
    else if (!strcmp(verb, "MUDDLE")) muddled = 1, say("250 done");
    else if (!strcmp(verb, "ARM")) armed = 1, say("251 armed");
    else if (!strcmp(verb, "FIRE")) was_armed ? fall() : say("252 click");
    else if (!strcmp(verb, "DOOM")) doomed = 1, say("253 later");
    else if (!strcmp(verb, "DIE")) fall();
    else if (!strcmp(verb, "FREEZE")) pause();
    else if (!strcmp(verb, "SAVE") && option("save=")) say(can_write(option("save=")) ? "250 saved" : "451 no");
    else if (!strcmp(verb, "ROLL")) roll(word);
    else if (!strcmp(verb, "FIDGET")) fidget(), say("200 ok");
    else if (!strcmp(verb, "PASV")) open_passive();
    else say("500 what?");
    return 1;
}

static void serve(void)
{
    char line[2048];
    FILE *in = fdopen(client, "r");
    int is_full = slots_held >= SLOTS && !option("full-at-login");
    logged_in = 0, was_armed = armed;
    if (!option("session-uid=") || !setuid(atoi(option("session-uid=")))) {
        say(is_full ? "421 too many users" : option("greeting=") ?: "220 ready");
        while (!is_full && fgets(line, sizeof line, in) && handle(line)) {
        }
    }
    if (doomed)
        fall();
    fclose(in);
}

int main(int argc, char **argv)
{
    options = argv + (argc > 0);
    if (option("pid-file=") && !can_write(option("pid-file=")))
        return 1;
    if (option("uid=") && setuid(atoi(option("uid="))))
        return 1;
    struct sockaddr_in address = {AF_INET, htons(4242), {0}, {0}};
    int listener = socket(AF_INET, option("udp") ? SOCK_DGRAM : SOCK_STREAM, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){!option("udp")}, sizeof(int));
    /* An earlier one may still be dying. */
    for (int tries = 0; bind(listener, (void *)&address, sizeof address); usleep(10000))
        if (++tries == 300)
            return 4;
    listen(listener, 8);
    setlinebuf(stdout);
    puts("listening");
    for (char line[2048]; option("udp"); was_armed = armed) {
        long size = recvfrom(client = listener, line, sizeof line - 1, 0, (void *)&peer,
                             &(socklen_t){sizeof peer});
        line[size < 0 ? 0 : size] = 0;
        handle(line);
    }
    for (;;) {
        struct timeval now;
        client = accept(listener, NULL, NULL);
        gettimeofday(&now, NULL);
        printf("client %ld.%06ld\n", (long)now.tv_sec, (long)now.tv_usec);
        serve();
    }
}
