//! Generates the entry points.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    std::fs::write(folder.join("mpi.rs"), farside_c_generator::mpi::entry_points())?;
    std::fs::write(folder.join("shmem.rs"), farside_c_generator::shmem::entry_points())
}
