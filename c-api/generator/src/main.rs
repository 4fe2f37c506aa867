//! Writes the headers and C stubs into the folder that its argument names.

use farside_c_generator::{mpi, shmem};
use std::path::PathBuf;

fn main() -> std::io::Result<()> {
    let folder =
        PathBuf::from(std::env::args_os().nth(1).expect("usage: farside-c-generator FOLDER"));
    for (name, text) in [shmem::c_files(), mpi::c_files()].concat() {
        let path = folder.join(name);
        // An unchanged file keeps its time, so that make does not compile it again.
        if std::fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            std::fs::create_dir_all(path.parent().expect("it is inside the folder"))?;
            std::fs::write(path, text)?;
        }
    }
    Ok(())
}
