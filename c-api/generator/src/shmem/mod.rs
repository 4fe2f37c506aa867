//! The OpenSHMEM surface.

mod entries;
mod header;
mod stubs;
mod table;

pub use entries::entry_points;
pub use table::{Routine, routines};

use crate::File;

/// The headers, under `include/`, and the stubs.
pub fn c_files() -> Vec<File> {
    let routines = routines();
    let (extensions, standard): (Vec<_>, Vec<_>) =
        routines.iter().cloned().partition(|routine| routine.name.starts_with("shmemx_"));
    let mut files = vec![
        ("include/shmem.h", header::shmem_h(&standard)),
        ("include/pshmem.h", header::pshmem_h(&routines)),
        ("include/shmemx.h", header::shmemx_h(&extensions)),
        ("shmem_stubs.c", stubs::stubs(&routines)),
    ];
    for path in ["include/mpp/shmem.h", "include/mpp/pshmem.h", "include/mpp/shmemx.h"] {
        files
            .push((path, format!("#include \"../{}\"\n", path.trim_start_matches("include/mpp/"))));
    }
    files
}
