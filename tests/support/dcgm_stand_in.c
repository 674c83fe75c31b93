/* A stand-in for libdcgm, built with -DMAJOR=3 or 4 and -DRELEASE='"4.6.0"'.
 *
 * As in the real thing, the library owns the structs and their versions, and an engine at the far end of a
 * socket owns the state. The engine is in dcgm_engine.py. A request is a line of words; its answer is a line
 * that starts with the return code. Text travels as "x" and hexadecimal.
 *
 * STAND_IN_EMBEDDED names the socket of the engine that dcgmStartEmbedded pretends to start.
 * STAND_IN_TIMEOUT_MS shortens the minute for which a frozen engine holds a call.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <netdb.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum { BAD_PARAMETER = -1, CANNOT_START = -7, UNINITIALIZED = -10, TIMED_OUT = -11, WRONG_VERSION = -12,
       NO_CONNECTION = -21, NEEDS_ROOT = -29, TOO_SMALL = -31 };

typedef uint32_t u32;
typedef uintptr_t Handle;
typedef struct { u32 version, persist, timeout_ms, unix_socket; } ConnectParameters;
typedef struct { u32 version; char text[512]; } VersionInfo;
typedef struct { u32 family, id; } EntityPair;
typedef union { int64_t integer; double real; char text[4096]; } Payload;
typedef struct { u32 version; uint16_t field, type; int status; int64_t time; Payload value; } PastValue;
typedef struct {
    u32 version, family, id; uint16_t field, type; int status; u32 unused; int64_t time; Payload value;
} LatestValue;
typedef struct { char gpu_uuid[128]; u32 gpu_index, gpu_instance, compute_instance, profile, slices; } MigInfo;
typedef struct { EntityPair entity, parent; MigInfo info; } MigEntry;
typedef struct { u32 version, count; MigEntry entries[448]; } MigHierarchy;
typedef struct { char message[1024]; u32 code; } ErrorDetail;
typedef struct { u32 system, health; ErrorDetail error; EntityPair entity; } IncidentInfo;
typedef struct { u32 version, overall, count; IncidentInfo incidents[MAJOR == 3 ? 64 : 1024]; } Health;
typedef struct { u32 id, states[18]; } GpuLinks;
typedef struct { u32 id, states[MAJOR == 3 ? 64 : 256]; } SwitchLinks;
typedef struct { u32 version, gpu_count; GpuLinks gpus[32]; u32 switch_count; SwitchLinks switches[12]; } LinkStatus;

#define VERSION(type, revision) ((u32)sizeof(type) | (u32)(revision) << 24)
#define CONNECT_VERSION VERSION(ConnectParameters, 2)
#define INFO_VERSION VERSION(VersionInfo, 2)
#define PAST_VERSION VERSION(PastValue, 1)
#define LATEST_VERSION VERSION(LatestValue, 2)
#define MIG_VERSION VERSION(MigHierarchy, 2)
#define HEALTH_VERSION VERSION(Health, MAJOR == 3 ? 4 : 5)
#define LINKS_VERSION VERSION(LinkStatus, MAJOR == 3 ? 3 : 4)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Every struct as the compiler laid it out: a line of name, size, version, and each member's offset+size. */
const char *stand_in_layouts(void) {
    static char text[4096];
    FILE *out = fmemopen(text, sizeof text, "w");
#define STRUCT(type, version, members) \
    { typedef type T; fprintf(out, "\n%s %zu %u", #type, sizeof(T), (u32)(version)); members; }
#define M(member) fprintf(out, " %zu+%zu", offsetof(T, member), sizeof(((T *)0)->member));
    STRUCT(ConnectParameters, CONNECT_VERSION, M(version) M(persist) M(timeout_ms) M(unix_socket))
    STRUCT(VersionInfo, INFO_VERSION, M(version) M(text))
    STRUCT(EntityPair, 0, M(family) M(id))
    STRUCT(PastValue, PAST_VERSION, M(version) M(field) M(type) M(status) M(time) M(value))
    STRUCT(LatestValue, LATEST_VERSION,
           M(version) M(family) M(id) M(field) M(type) M(status) M(unused) M(time) M(value))
    STRUCT(MigInfo, 0, M(gpu_uuid) M(gpu_index) M(gpu_instance) M(compute_instance) M(profile) M(slices))
    STRUCT(MigEntry, 0, M(entity) M(parent) M(info))
    STRUCT(MigHierarchy, MIG_VERSION, M(version) M(count) M(entries))
    STRUCT(ErrorDetail, 0, M(message) M(code))
    STRUCT(IncidentInfo, 0, M(system) M(health) M(error) M(entity))
    STRUCT(Health, HEALTH_VERSION, M(version) M(overall) M(count) M(incidents))
    STRUCT(GpuLinks, 0, M(id) M(states))
    STRUCT(SwitchLinks, 0, M(id) M(states))
    STRUCT(LinkStatus, LINKS_VERSION, M(version) M(gpu_count) M(gpus) M(switch_count) M(switches))
    fclose(out);
    return text;
}

/* A handle is a socket's descriptor above 2^32, and the engine's group ids are as large: a client that cuts
 * either to an int is found out. */
#define HANDLE_BASE ((Handle)1 << 40)
static int initialized;
static FILE *answers[1 << 20]; /* by descriptor, up to the kernel's usual ceiling */
static __thread char *line, *cursor;
static __thread size_t line_room;

static int64_t number(void) { return strtoll(cursor, &cursor, 10); }

static void text(char *out, size_t room) {
    size_t length = 0;
    for (cursor = strchr(cursor, 'x') + 1; *cursor > ' '; cursor += 2)
        if (length + 1 < room) out[length++] = (char)strtol((char[]){cursor[0], cursor[1], 0}, NULL, 16);
    out[length] = 0;
}

static FILE *stream_of(Handle handle) {
    return handle - HANDLE_BASE < COUNT(answers) ? answers[handle - HANDLE_BASE] : NULL;
}

static int ask(Handle handle, const char *format, ...) {
    FILE *stream = stream_of(handle);
    int fd = handle - HANDLE_BASE;
    if (!initialized) return UNINITIALIZED;
    if (!stream) return NO_CONNECTION;
    char *request;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&request, format, arguments);
    va_end(arguments);
    request[length++] = '\n';
    ssize_t sent = send(fd, request, length, MSG_NOSIGNAL);
    free(request);
    errno = 0;
    if (sent != length || getline(&line, &line_room, stream) < 0 || !strchr(line, '\n')) {
        if (errno != EAGAIN) return NO_CONNECTION;
        shutdown(fd, SHUT_RDWR); /* a late answer would be taken for the next call's */
        return TIMED_OUT;
    }
    cursor = line;
    return (int)number();
}

static int open_socket(const char *address, int unix_socket) {
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = NULL;
    char host[256];
    snprintf(unix_socket ? path.sun_path : host, sizeof path.sun_path, "%s", address);
    if (!unix_socket) {
        char *colon = strrchr(host, ':');
        if (!colon) return -1;
        *colon = 0;
        if (getaddrinfo(host, colon + 1, &hints, &found)) return -1;
    }
    int fd = socket(found ? found->ai_family : AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int failed = found ? connect(fd, found->ai_addr, found->ai_addrlen) : connect(fd, (void *)&path, sizeof path);
    if (found) freeaddrinfo(found);
    if (failed) close(fd);
    return failed ? -1 : fd;
}

/* On a socket with a timeout the kernel restarts no read: not after a signal, nor after a stop. stdio would
 * keep that EINTR as the stream's error, and every later call would fail too. */
static ssize_t receive(void *fd, char *buffer, size_t size) {
    return TEMP_FAILURE_RETRY(read((intptr_t)fd, buffer, size));
}

static int hang_up(void *fd) { return close((intptr_t)fd); }

static int attach(int fd, long timeout_ms, int persist, Handle *handle) {
    struct timeval timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    cookie_io_functions_t functions = {.read = receive, .close = hang_up};
    answers[fd] = fopencookie((void *)(intptr_t)fd, "r", functions);
    *handle = HANDLE_BASE + fd;
    dprintf(fd, "%d %d\n", MAJOR, persist);
    return 0;
}

const char *errorString(int code) {
    switch (code) {
    case TIMED_OUT: return "timed out";
    case NO_CONNECTION: return "no connection to the host engine";
    case NEEDS_ROOT: return "the host engine is not root";
    case CANNOT_START: return NULL; /* the real one has no words for some codes either */
    default: return "refused";
    }
}

int dcgmInit(void) { initialized = 1; return 0; }
int dcgmShutdown(void) { initialized = 0; return 0; }

int dcgmConnect_v2(const char *address, ConnectParameters *parameters, Handle *handle) {
    if (!initialized) return UNINITIALIZED;
    if (parameters->version != CONNECT_VERSION) return WRONG_VERSION;
    int fd = open_socket(address, parameters->unix_socket);
    if (fd < 0) {
        usleep(parameters->timeout_ms * 1000);
        return NO_CONNECTION;
    }
    const char *timeout = getenv("STAND_IN_TIMEOUT_MS");
    return attach(fd, timeout ? atol(timeout) : 60000, parameters->persist, handle);
}

int dcgmDisconnect(Handle handle) {
    if (!stream_of(handle)) return BAD_PARAMETER;
    fclose(stream_of(handle));
    answers[handle - HANDLE_BASE] = NULL;
    return 0;
}

int dcgmStartEmbedded(int mode, Handle *handle) {
    const char *path = getenv("STAND_IN_EMBEDDED");
    int fd = initialized && mode == 1 && path ? open_socket(path, 1) : -1;
    if (fd < 0) return CANNOT_START;
    attach(fd, 0, 0, handle);
    int code = ask(*handle, "start_embedded");
    if (code) dcgmDisconnect(*handle);
    return code;
}

int dcgmStopEmbedded(Handle handle) {
    ask(handle, "stop_embedded");
    return dcgmDisconnect(handle);
}

int dcgmVersionInfo(VersionInfo *info) {
    if (info->version != INFO_VERSION) return WRONG_VERSION;
    strcpy(info->text, "version:" RELEASE ";arch:x86_64;buildtype:StandIn");
    return 0;
}

int dcgmHostengineVersionInfo(Handle handle, VersionInfo *info) {
    int code = info->version != INFO_VERSION ? WRONG_VERSION : ask(handle, "build");
    if (!code) text(info->text, sizeof info->text);
    return code;
}

int dcgmGetEntityGroupEntities(Handle handle, int family, u32 *ids, int *count, u32 flags) {
    int code = ask(handle, "entities %d %u", family, flags);
    if (code) return code; /* and the count is still the caller's capacity */
    int found = number();
    if (found > *count) return TOO_SMALL;
    for (*count = 0; *count < found;) ids[(*count)++] = number();
    return 0;
}

static EntityPair pair(void) {
    u32 family = number();
    return (EntityPair){family, number()};
}

int dcgmGetGpuInstanceHierarchy(Handle handle, MigHierarchy *hierarchy) {
    int code = hierarchy->version != MIG_VERSION ? WRONG_VERSION : ask(handle, "hierarchy");
    if (code) return code;
    memset(hierarchy, 0, sizeof *hierarchy); /* the version too */
    hierarchy->count = number();
    for (MigEntry *entry = hierarchy->entries; entry < hierarchy->entries + hierarchy->count; entry++) {
        entry->entity = pair();
        entry->parent = pair();
        text(entry->info.gpu_uuid, sizeof entry->info.gpu_uuid);
        entry->info.gpu_index = number();
        entry->info.gpu_instance = number();
        entry->info.compute_instance = number();
        entry->info.profile = number();
        entry->info.slices = number();
    }
    return 0;
}

static void link_states(u32 *id, u32 *states, size_t room) {
    *id = number();
    memset(states, 0, room * sizeof *states);
    for (size_t link = 0, count = number(); link < count; link++) {
        u32 state = number();
        if (link < room) states[link] = state;
    }
}

int dcgmGetNvLinkLinkStatus(Handle handle, LinkStatus *status) {
    int code = status->version != LINKS_VERSION ? WRONG_VERSION : ask(handle, "links");
    if (code) return code;
    status->gpu_count = number();
    for (GpuLinks *gpu = status->gpus; gpu < status->gpus + status->gpu_count; gpu++)
        link_states(&gpu->id, gpu->states, COUNT(gpu->states));
    status->switch_count = number();
    for (SwitchLinks *each = status->switches; each < status->switches + status->switch_count; each++)
        link_states(&each->id, each->states, COUNT(each->states));
    return 0;
}

int dcgmGroupCreate(Handle handle, int kind, const char *name, Handle *group) {
    int code = kind != 1 || !*name ? BAD_PARAMETER : ask(handle, "create_group");
    if (!code) *group = number();
    return code;
}

int dcgmGroupAddEntity(Handle handle, Handle group, int family, u32 id) {
    return ask(handle, "add_to_group %zu %d %u", group, family, id);
}

int dcgmGroupDestroy(Handle handle, Handle group) { return ask(handle, "destroy_group %zu", group); }

static char *list_fields(char *end, const uint16_t *fields, size_t count) {
    while (count--) end += sprintf(end, " %u", *fields++);
    return end;
}

int dcgmFieldGroupCreate(Handle handle, int count, uint16_t *fields, const char *name, Handle *field_group) {
    char list[128 * 6 + 1];
    if (count < 1 || count > 128) return BAD_PARAMETER;
    list_fields(list, fields, count);
    int code = ask(handle, "create_field_group %s%s", name, list);
    if (!code) *field_group = number();
    return code;
}

int dcgmFieldGroupDestroy(Handle handle, Handle field_group) {
    return ask(handle, "destroy_field_group %zu", field_group);
}

int dcgmWatchFields(Handle handle, Handle group, Handle field_group, int64_t period, double keep, int samples) {
    if (period <= 0 || !(keep > 0 || samples > 0)) return BAD_PARAMETER;
    return ask(handle, "watch %zu %zu %lld", group, field_group, (long long)period);
}

int dcgmUnwatchFields(Handle handle, Handle group, Handle field_group) {
    return ask(handle, "unwatch %zu %zu", group, field_group);
}

int dcgmEntitiesGetLatestValues(Handle handle, EntityPair *entities, u32 entity_count, uint16_t *fields,
                                u32 field_count, u32 flags, LatestValue *values) {
    if (flags || !entity_count || entity_count > (MAJOR == 3 ? 64 : 1024) || !field_count || field_count > 128)
        return BAD_PARAMETER;
    char list[128 * 6 + 1024 * 22 + 1], *end = list_fields(list, fields, field_count);
    for (u32 i = 0; i < entity_count; i++) end += sprintf(end, " %u %u", entities[i].family, entities[i].id);
    int code = ask(handle, "latest %u%s", field_count, list);
    for (u32 i = 0; !code && i < entity_count * field_count; i++) {
        LatestValue *value = values + i;
        value->version = LATEST_VERSION;
        value->family = entities[i / field_count].family;
        value->id = entities[i / field_count].id;
        value->field = fields[i % field_count];
        value->status = number();
        value->time = number();
        value->type = number();
        if (value->type == 's') text(value->value.text, sizeof value->value.text);
        else if (value->type == 'd') value->value.real = strtod(cursor, &cursor);
        else value->value.integer = number();
    }
    return code;
}

int dcgmGetValuesSince_v2(Handle handle, Handle group, Handle field_group, int64_t since, int64_t *next,
                          int (*take)(u32, u32, PastValue *, int, void *), void *context) {
    int code = ask(handle, "history %zu %zu %lld", group, field_group, (long long)since);
    if (code) return code;
    *next = number();
    for (int64_t left = number(); left; left--) {
        EntityPair entity = pair();
        PastValue value = {.version = PAST_VERSION, .type = 'i'};
        value.field = number();
        value.time = number();
        value.value.integer = number();
        if (take(entity.family, entity.id, &value, 1, context)) break;
    }
    return 0;
}

#if MAJOR > 3
int dcgmNvswitchGetBackend(Handle handle, _Bool *active, char *name, u32 room) {
    int code = room < 10 ? TOO_SMALL : ask(handle, "backend");
    *active = !code;
    if (!code) text(name, room);
    return code;
}
#endif

int dcgmHealthSet(Handle handle, Handle group, u32 systems) {
    return ask(handle, "watch_health %zu %u", group, systems);
}

int dcgmHealthCheck(Handle handle, Handle group, Health *health) {
    int code = health->version != HEALTH_VERSION ? WRONG_VERSION : ask(handle, "check_health %zu", group);
    if (code) return code;
    health->overall = health->count = 0;
    for (int64_t left = number(); left && health->count < COUNT(health->incidents); left--) {
        IncidentInfo *incident = health->incidents + health->count++;
        incident->entity = pair();
        incident->system = number();
        incident->health = number();
        incident->error.code = number();
        text(incident->error.message, sizeof incident->error.message);
        if (incident->health > health->overall) health->overall = incident->health;
    }
    return 0;
}
