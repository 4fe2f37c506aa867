//! Debian's prebuilt tests of OpenCoarrays, which turns Fortran coarrays into calls on windows.

use crate::turn;
use farside_tests::{Run, prefix, require, tool};
use std::path::PathBuf;

/// Those that do not take two images.
const IMAGES: [(&str, usize); 12] = [
    ("convert-before-put", 1),
    ("hello_multiverse", 1),
    ("issue-422-send-get", 3),
    ("sendget_convert_char_array", 3),
    ("sendget_convert_nums", 3),
    ("strided_sendget", 3),
    ("allocatable_p2p_event_post", 4),
    ("static_event_post_issue_293", 4),
    ("sync_image_ring_abort_on_stopped_image", 4),
    ("issue-493-coindex-slice", 8),
    ("sync_team", 8),
    ("team_number", 8),
];

/// These need MPICH's Fortran library, or fail on MPICH too.
const LEFT_OUT: [&str; 4] = ["get_communicator", "initialize_mpi", "image_fail", "issue-488"];

fn folder() -> Option<PathBuf> {
    let bin = format!("/usr/lib/{}-linux-gnu/open-coarrays/mpich/bin", std::env::consts::ARCH);
    std::fs::read_dir(bin).ok()?.flatten().map(|entry| entry.path()).find(|path| path.is_dir())
}

#[test]
fn fortran_coarray_programs_built_for_mpich_pass() {
    let folder = folder();
    if !require(folder.is_some(), "libcoarrays-mpich-dev") {
        return;
    }
    let (scratch, _turn, mut passed) = (tempfile::tempdir().unwrap(), turn(), 0);
    for program in std::fs::read_dir(folder.unwrap()).unwrap().flatten() {
        let name = program.file_name().into_string().unwrap();
        if LEFT_OUT.iter().any(|start| name.starts_with(start)) {
            continue;
        }
        let images = IMAGES.iter().find(|entry| entry.0 == name).map_or(2, |entry| entry.1);
        let mut job = tool("mpiexec");
        job.args(["-n", &images.to_string()]).arg(program.path()).current_dir(&scratch);
        let done = job.env("LD_LIBRARY_PATH", prefix().join("lib")).run().succeeds();
        assert!(
            (done.stdout.clone() + &done.stderr).to_lowercase().contains("test passed"),
            "{done}"
        );
        passed += 1;
    }
    assert!(passed >= 80, "only {passed} programs were found");
}
