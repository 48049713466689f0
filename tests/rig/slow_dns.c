// Preloaded into a program, resolves names under SUFFIX to loopback, and takes DELAY seconds while the file FLAG exists.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fnmatch.h>
#include <netdb.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
  __typeof__(getaddrinfo) *original = dlsym(RTLD_NEXT, "getaddrinfo");
  if (name && fnmatch("*" SUFFIX, name, 0) == 0) {
    if (access(FLAG, F_OK) == 0) sleep(DELAY);
    name = "127.0.0.1";
  }
  return original(name, service, hints, found);
}
