//! What happens when a library of stubs is loaded.

use farside_runtime::memory::{Globals, expose_globals};

/// Called by a constructor. The bounds, which only the static archive gives, are those of the
/// program's own `.data` and `.bss`.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_on_load(
    data_start: usize,
    data_end: usize,
    bss_start: usize,
    bss_end: usize,
) {
    // SAFETY: `sysconf` only reads.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let own_variables =
        [data_start / page * page..data_end, bss_start.next_multiple_of(page)..bss_end];
    // SAFETY: the constructor comes before the executable's, if it is part of the start-up at all.
    unsafe { expose_globals(loaded_with_the_program(), &own_variables) };
    farside_runtime::end_job_on_panic();
    farside_bootstrap::on_load();
}

/// Whether this is the program's start-up, and not a later `dlopen`. The loader makes a library's
/// symbols global only after its constructors have run, unless it came with the program.
fn loaded_with_the_program() -> bool {
    if Globals::in_executable((farside_on_load as *const ()).addr()) {
        return true;
    }
    // SAFETY: a handle for the program itself loads nothing, and needs no closing.
    unsafe {
        let found = libc::dlsym(
            libc::dlopen(std::ptr::null(), libc::RTLD_LAZY),
            c"farside_on_load".as_ptr(),
        );
        libc::dlerror();
        !found.is_null()
    }
}
