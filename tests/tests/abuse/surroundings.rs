//! Containers, crowds and sizes.

use crate::{alone, program};
use farside_tests::{Program, Run, have, have_root, require, routes};
use std::process::Command;

#[test]
fn a_job_needs_no_shm_folder_no_writable_home_and_no_capabilities() {
    if !(have_root() && have("unshare") && have("setpriv")) {
        return;
    }
    let heap = Program::build("tests/programs/shmem/heap.c");
    let job = heap.on(2);
    let script = "mount -t tmpfs -o size=64m shm /dev/shm && mount -t tmpfs -o ro home /mnt && \
        HOME=/mnt TMPDIR=/mnt setpriv --bounding-set=-all --inh-caps=-all \"$@\" && ls -A /dev/shm";
    let mut container = Command::new("unshare");
    container.args([
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
        "--net",
        "--ipc",
        "sh",
        "-c",
        script,
        "sh",
    ]);
    assert_eq!(
        container.arg(job.get_program()).args(job.get_args()).arg("growth").run().succeeds().stdout,
        ""
    );
}

#[test]
fn twenty_jobs_at_once_do_not_meet() {
    let sort = Program::build("examples/bucket_sort.c");
    let _alone = alone();
    std::thread::scope(|scope| {
        for job in 0..20 {
            let mut command = sort.on(2 + job % 3);
            scope.spawn(move || assert!(command.run().succeeds().stdout.ends_with(": correct\n")));
        }
    });
}

#[test]
fn transfers_and_allocations_over_4_gib_work() {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let available = meminfo.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok()
    });
    if require(available > Some(12 << 20), "12 GiB of free memory") {
        let large = program("large", &[]);
        let _alone = alone();
        large.on(2).run().succeeds();
    }
}

#[test]
fn sixty_four_pes_on_sixteen_nodes_pass_the_collective_tests() {
    let flags = ["-DMOST=1100"];
    let collectives = Program::build_with(
        &mut farside_tests::tool("oshcc"),
        "tests/programs/shmem/collectives.c",
        &flags,
    );
    let _alone = alone();
    for route in [routes("ucx"), routes("ofi")].iter().filter_map(|routes| routes.first()) {
        collectives.on(64).envs(*route).env("FARSIDE_PES_PER_NODE", "4").run_within(300).succeeds();
    }
}
