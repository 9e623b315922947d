#include "glue.h"

#include <dlfcn.h>
#include <functional>
#include <new>
#include <optional>
#include <string>

using done_function = std::function<void()>;

static_assert(sizeof(done_function) <= sizeof(done_storage), "there must be room for it");

void done_keep(done_storage *room, void *done)
{
    new (room) done_function(std::move(*static_cast<done_function *>(done)));
}

void done_call(done_storage *room)
{
    auto *done = std::launder(reinterpret_cast<done_function *>(room));

    (*done)();
    done->~done_function();
}

bool xla_register_target(const char *name, void *function)
{
    using get_registry = void *();
    using add_target = void(void *, const std::string &, void *, const std::string &);

    void *library = dlopen("libtensorflow_cc.so.2", RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr)
        return false;

    /* xla::CustomCallTargetRegistry's Global() and Register(). */
    auto *global = reinterpret_cast<get_registry *>(
        dlsym(library, "_ZN3xla24CustomCallTargetRegistry6GlobalEv"));
    auto *add = reinterpret_cast<add_target *>(dlsym(
        library, "_ZN3xla24CustomCallTargetRegistry8RegisterERKNSt7__cxx1112basic_stringIcSt11"
                 "char_traitsIcESaIcEEEPvS8_"));
    if (global == nullptr || add == nullptr)
        return false;
    add(global(), name, function, "Host");
    return true;
}

/* The function for this, XlaCustomCallStatusSetFailure(), is not exported. */
void xla_set_failure(void *status, const char *message)
{
    *static_cast<std::optional<std::string> *>(status) = message;
}
