// A cable with delay, for kernels that have no netem. It makes two TAP devices, and passes the packets
// of each to the other. It returns once they exist, and goes on in the background.
//
//   cable NAME NAME DELAY JITTER EVERY LATE
//
// Each packet takes DELAY milliseconds and a random part of JITTER, and one in EVERY takes LATE more.
// Packets with different times pass each other.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST = 9100, MOST_PACKETS = 1 << 18, AT_ONCE = 64 };

struct packet {
    double due;
    int to, length;
    char *bytes;
};

// The packets under way, as a binary heap by when they are due.
static struct packet heap[MOST_PACKETS];
static int count;

static void push(struct packet packet) {
    int at = count++;
    for (; at > 0 && packet.due < heap[(at - 1) / 2].due; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = packet;
}

static struct packet pop(void) {
    struct packet first = heap[0], last = heap[--count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].due < heap[child].due;
        if (last.due <= heap[child].due) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int open_tap(const char *name) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
    int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (tap < 0 || ioctl(tap, TUNSETIFF, &request) < 0) err(1, "cannot make %s", name);
    return tap;
}

int main(int argc, char **argv) {
    if (argc != 7) errx(2, "usage: cable NAME NAME DELAY JITTER EVERY LATE");
    struct pollfd ends[] = {{open_tap(argv[1]), POLLIN, 0}, {open_tap(argv[2]), POLLIN, 0}};
    double delay = atof(argv[3]), jitter = atof(argv[4]), late = atof(argv[6]);
    long every = atol(argv[5]), seen[2] = {0, 0};
    if (daemon(0, 0) < 0) err(1, "cannot go into the background");
    prctl(PR_SET_TIMERSLACK, 1000);

    for (;;) {
        for (int end = 0; end < 2; end++) {
            for (int nth = 0; nth < AT_ONCE && count < MOST_PACKETS; nth++) {
                char *bytes = malloc(LONGEST);
                int length = bytes ? read(ends[end].fd, bytes, LONGEST) : -1;
                if (length <= 0) {
                    free(bytes);
                    break;
                }
                double time = delay + jitter * drand48() + (every && ++seen[end] % every == 0 ? late : 0);
                push((struct packet){milliseconds() + time, ends[1 - end].fd, length, bytes});
            }
        }
        for (int nth = 0; nth < 2 * AT_ONCE && count && heap[0].due <= milliseconds(); nth++) {
            struct packet packet = pop();
            if (write(packet.to, packet.bytes, packet.length) < 0) warn("a packet is lost");
            free(packet.bytes);
        }
        double left = count ? heap[0].due - milliseconds() : 1e3;
        long nanoseconds = left > 0 ? left * 1e6 : 0;
        ppoll(ends, 2, &(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
    }
}
