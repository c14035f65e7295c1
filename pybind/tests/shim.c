/* Preloaded into a process under test, to watch its calls or to play a poorer file system.
 *
 * SHIM_TRACE=path   appends the name of each sync and link call to that file
 * SHIM_NO_LOCKS=1   every lock succeeds and locks nothing, as on some cluster file systems
 * SHIM_NFS_LOCKS=1  an exclusive flock needs a file that is open for writing, as on NFS
 * SHIM_NO_TMPFILE=1 files can't be made without a name, as on NFS
 * SHIM_BUCKET=path  that folder has no unnamed files, links or renames, as in Mountpoint for S3
 * SHIM_SLOW_SHARDS=1 syncing a shard takes a tenth of a second, and any other file no time
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void trace(const char *call) {
    const char *path = getenv("SHIM_TRACE");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) {
        fprintf(file, "%s\n", call);
        fclose(file);
    }
}

static int is_in_bucket(const char *path) {
    const char *bucket = getenv("SHIM_BUCKET");
    return bucket && strncmp(path, bucket, strlen(bucket)) == 0;
}

static int refuse(int cause) {
    errno = cause;
    return -1;
}

int rename(const char *from, const char *to) {
    return is_in_bucket(to) ? refuse(ENOSYS) : REAL(rename)(from, to);
}

int fsync(int fd) {
    trace("fsync");
    return REAL(fsync)(fd);
}

int fdatasync(int fd) {
    trace("fdatasync");
    if (getenv("SHIM_SLOW_SHARDS")) {
        char thread[16] = "";
        prctl(PR_GET_NAME, thread);
        return strcmp(thread, "mds-shard") == 0 ? usleep(100000) : 0;
    }
    return REAL(fdatasync)(fd);
}

int linkat(int from_dir, const char *from, int to_dir, const char *to, int flags) {
    trace("linkat");
    return is_in_bucket(to) ? refuse(EPERM) : REAL(linkat)(from_dir, from, to_dir, to, flags);
}

int flock(int fd, int operation) {
    int is_read_only = (REAL(fcntl)(fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
    if (getenv("SHIM_NFS_LOCKS") && (operation & LOCK_EX) && is_read_only) {
        return refuse(EBADF);
    }
    return getenv("SHIM_NO_LOCKS") ? 0 : REAL(flock)(fd, operation);
}

int fcntl(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (getenv("SHIM_NO_LOCKS") && (command == F_SETLK || command == F_GETLK)) {
        ((struct flock *)argument)->l_type = F_UNLCK;
        return 0;
    }
    return REAL(fcntl)(fd, command, argument);
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    if ((getenv("SHIM_NO_TMPFILE") || is_in_bucket(path)) && (flags & O_TMPFILE) == O_TMPFILE) {
        return refuse(EOPNOTSUPP);
    }
    return REAL(open64)(path, flags, mode);
}
