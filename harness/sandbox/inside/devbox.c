/* Gives programs in the sandbox its own date and a disk of an ordinary size. /etc/ld.so.preload loads it into each.
 *
 * Linux has no namespace for the date, so this stands in front of the C library's functions. It only changes what
 * programs are told, and confines nothing. conda-forge's libfaketime cannot serve: it is from before glibc exported
 * `stat`, and it hangs in pthread_cond_timedwait.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND 1000000LL
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define GIB (1LL << 30)
#define DISK_BYTES (468 * GIB)
#define FREE_BYTES (181 * GIB + GIB / 2)
/* Exports `function` under a further name, whatever the headers declare that name to be. */
#define ALSO(name, function) extern __typeof(function) also_##name __asm__(#name) __attribute__((alias(#function)));

/* The C library's own clock_gettime. Looking it up with dlsym could allocate, and allocators read the clock. */
extern int __clock_gettime(clockid_t, struct timespec *);

static int is_program(const char *name) { return strcmp(program_invocation_short_name, name) == 0; }

/* The clock */

/* The real time at which this command started, and how far the sandbox's clock is behind, in nanoseconds. */
struct setting {
    long long started, behind;
};

/* Reads what `Snapshots.set_clock` in snapshot.py packed. Both are 0 in the supervisor, which keeps the real time. */
static struct setting setting(void) {
    static unsigned long long packed;
    struct rlimit limit;
    if (!packed && getrlimit(RLIMIT_LOCKS, &limit) == 0)
        packed = limit.rlim_cur;
    long long started = (packed >> MINUTE_BITS) * MILLISECOND, minutes = packed & ((1 << MINUTE_BITS) - 1);
    if (packed == RLIM_INFINITY || started < EPOCH * SECOND)
        return (struct setting){0, 0};
    return (struct setting){started, started - EPOCH * SECOND - minutes * MINUTE};
}

static long long nanoseconds(struct timespec time) { return time.tv_sec * SECOND + time.tv_nsec; }

static struct timespec plus(struct timespec time, long long added) {
    long long sum = nanoseconds(time) + added;
    return (struct timespec){sum / SECOND, sum % SECOND};
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = __clock_gettime(clock, now);
    if (result == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        *now = plus(*now, -setting().behind);
    return result;
}

static int time_of_day(struct timeval *day, struct timezone *zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (day)
        *day = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    if (zone)
        *zone = (struct timezone){0, 0};
    return 0;
}
ALSO(gettimeofday, time_of_day)

time_t time(time_t *copy) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? (*copy = now.tv_sec) : now.tv_sec;
}

/* Deadlines. One by the sandbox's clock has long passed for the kernel, so the wait would end at once. */

/* A monotonic clock counts from the machine's start, so it never gets as far as this. */
static int is_a_date(const struct timespec *deadline) { return deadline->tv_sec > EPOCH / 2; }

/* A deadline that is later than the real start came from the real clock, or stands for "never". */
static struct timespec real_deadline(const struct timespec *deadline) {
    struct setting clock = setting();
    return is_a_date(deadline) && deadline->tv_sec < clock.started / SECOND ? plus(*deadline, clock.behind) : *deadline;
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline) {
    struct timespec real = real_deadline(deadline);
    return pthread_cond_clockwait(condition, mutex, is_a_date(deadline) ? CLOCK_REALTIME : CLOCK_MONOTONIC, &real);
}

int pthread_mutex_timedlock(pthread_mutex_t *mutex, const struct timespec *deadline) {
    struct timespec real = real_deadline(deadline);
    return pthread_mutex_clocklock(mutex, CLOCK_REALTIME, &real);
}

int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    struct timespec real = real_deadline(deadline);
    return sem_clockwait(semaphore, CLOCK_REALTIME, &real);
}

/* The times of files */

/* The kernel stamps a file with the real time. Snapshots have already moved the stamps of earlier commands. */
static int move_if_new(struct timespec *stamp) {
    struct setting clock = setting();
    struct timespec now;
    if (!clock.started || stamp->tv_sec < clock.started / SECOND)
        return 0;
    __clock_gettime(CLOCK_REALTIME, &now);
    if (stamp->tv_sec > now.tv_sec + 1 || nanoseconds(*stamp) < clock.started)
        return 0;
    *stamp = plus(*stamp, -clock.behind);
    return 1;
}

static void move_stamps(struct timespec *accessed, struct timespec *modified, struct timespec *changed) {
    move_if_new(accessed);
    move_if_new(modified);
    /* A snapshot cannot set this one. Git gets the real one, so that it looks again at a file whose mtime was reset. */
    if (setting().started && !move_if_new(changed) && !is_program("git"))
        *changed = *modified;
}

static int stat_at(int folder, const char *path, struct stat *info, int flags) {
    int result = syscall(SYS_newfstatat, folder, path, info, flags);
    if (result == 0) {
        move_stamps(&info->st_atim, &info->st_mtim, &info->st_ctim);
        /* df finds a file's disk by this number. */
        if (is_program("df"))
            info->st_dev = 1;
    }
    return result;
}

static int stat_path(const char *path, struct stat *info) { return stat_at(AT_FDCWD, path, info, 0); }
static int stat_link(const char *path, struct stat *info) { return stat_at(AT_FDCWD, path, info, AT_SYMLINK_NOFOLLOW); }
/* A negative descriptor must fail, and one of them would stand for the working folder. */
static int stat_open(int file, struct stat *info) { return stat_at(file < 0 ? -1 : file, "", info, AT_EMPTY_PATH); }

/* Programs that were built for glibc before 2.33 call these, with a version first. */
static int old_stat_at(int version, int folder, const char *path, struct stat *info, int flags) {
    return stat_at(folder, path, info, flags);
}
static int old_stat_path(int version, const char *path, struct stat *info) { return stat_path(path, info); }
static int old_stat_link(int version, const char *path, struct stat *info) { return stat_link(path, info); }
static int old_stat_open(int version, int file, struct stat *info) { return stat_open(file, info); }

#define ALSO_WITH_64(name, function) ALSO(name, function) ALSO(name##64, function)
ALSO_WITH_64(fstatat, stat_at)
ALSO_WITH_64(stat, stat_path)
ALSO_WITH_64(lstat, stat_link)
ALSO_WITH_64(fstat, stat_open)
ALSO_WITH_64(__fxstatat, old_stat_at)
ALSO_WITH_64(__xstat, old_stat_path)
ALSO_WITH_64(__lxstat, old_stat_link)
ALSO_WITH_64(__fxstat, old_stat_open)

int statx(int folder, const char *path, int flags, unsigned wanted, struct statx *info) {
    int result = syscall(SYS_statx, folder, path, flags, wanted, info);
    if (result == 0) {
        struct statx_timestamp *stamps[] = {&info->stx_atime, &info->stx_mtime, &info->stx_ctime};
        struct timespec times[3];
        for (int each = 0; each < 3; each++)
            times[each] = (struct timespec){stamps[each]->tv_sec, stamps[each]->tv_nsec};
        move_stamps(&times[0], &times[1], &times[2]);
        for (int each = 0; each < 3; each++)
            *stamps[each] = (struct statx_timestamp){times[each].tv_sec, times[each].tv_nsec};
        info->stx_mask &= ~STATX_BTIME;
    }
    return result;
}

/* The disk */

static int real_room(const char *path, struct statvfs *disk) {
    int file = open(path, O_PATH | O_CLOEXEC);
    if (file < 0)
        return -1;
    int result = fstatvfs(file, disk);
    close(file);
    return result;
}

/* Every folder seems to be on one large disk. It fills as the folder does, and is full when the folder is. */
static int room(const char *path, struct statvfs *disk) {
    int result = real_room(path, disk);
    if (result != 0 || !setting().started || !disk->f_blocks)
        return result;
    if (disk->f_flag & ST_RDONLY && real_room("/workspace", disk) != 0)
        return -1;
    unsigned long long used = disk->f_blocks - disk->f_bfree, used_files = disk->f_files - disk->f_ffree;
    disk->f_bfree = disk->f_bavail = disk->f_bavail ? FREE_BYTES / disk->f_frsize - used : 0;
    disk->f_blocks = DISK_BYTES / disk->f_frsize;
    /* ext4 has an inode for each 16 KiB. */
    disk->f_files = DISK_BYTES >> 14;
    disk->f_ffree = disk->f_favail = disk->f_files / 20 * 19 - used_files;
    return 0;
}
ALSO_WITH_64(statvfs, room)

/* df gets a list of mounts with that one disk, and ps the time of the machine's start by the sandbox's clock. */
FILE *fopen(const char *path, const char *mode) {
    static char text[128];
    struct timespec now, since_start;
    if (is_program("df") && strcmp(path, "/proc/self/mountinfo") == 0) {
        strcpy(text, "1 1 0:1 / / rw,relatime - ext4 /dev/nvme0n1p2 rw\n");
    } else if (is_program("ps") && strcmp(path, "/proc/stat") == 0) {
        clock_gettime(CLOCK_REALTIME, &now);
        clock_gettime(CLOCK_BOOTTIME, &since_start);
        /* ps adds a process's start to this. Rounding up keeps the sum from falling into the minute before. */
        long long booted = (nanoseconds(now) - nanoseconds(since_start)) / SECOND + 2;
        snprintf(text, sizeof text, "cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0 0 0\nbtime %lld\n", booted);
    } else {
        return fopen64(path, mode);
    }
    return fmemopen(text, strlen(text), "r");
}
