/* Preloaded by the tests. The Nth call that changes the disk fails (FAIL_AT) or ends the program (KILL_AT). */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int fails(void) {
    static atomic_int calls;
    const char *fail = getenv("FAIL_AT"), *kill = getenv("KILL_AT");
    if ((!fail && !kill) || ++calls != atoi(fail ? fail : kill)) return 0;
    if (write(2, "injected\n", 9) && kill) raise(SIGKILL);
    errno = EIO;
    return 1;
}

static int next(const char *name, const void *a, const void *b) {
    return fails() ? -1 : ((int (*)(const void *, const void *))dlsym(RTLD_NEXT, name))(a, b);
}

/* Paths that hold OTHER_DISK lie on a disk of their own. */
int rename(const char *from, const char *to) {
    const char *other = getenv("OTHER_DISK");
    if (other && !strstr(from, other) != !strstr(to, other)) return errno = EXDEV, -1;
    return next("rename", from, to);
}

int unlink(const char *path) { return next("unlink", path, 0); }
int rmdir(const char *path) { return next("rmdir", path, 0); }
int mkdir(const char *path, mode_t mode) { return next("mkdir", path, (void *)(size_t)mode); }
int fsync(int file) { return next("fsync", (void *)(size_t)file, 0); }

int open64(const char *path, int flags, ...) {
    va_list more;
    va_start(more, flags);
    int mode = flags & O_CREAT ? va_arg(more, int) : 0666;
    va_end(more);
    return flags & O_CREAT && fails() ? -1 : openat(AT_FDCWD, path, flags, mode);
}

int flock(int file, int how) {
    if (getenv("NO_FLOCK")) return errno = ENOSYS, -1;
    return ((int (*)(int, int))dlsym(RTLD_NEXT, "flock"))(file, how);
}
