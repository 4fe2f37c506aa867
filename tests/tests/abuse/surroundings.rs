//! Containers, crowds and sizes.

use crate::{ONE_ROUND, alone, each_transport, program, random_program};
use farside_tests::{
    AS_NOBODY, Cgroup, Program, Run, have, have_root, require, through, tool, transports,
};

#[test]
fn a_job_needs_no_shm_folder_no_writable_home_and_no_capabilities() {
    if !(have_root() && have("unshare") && have("setpriv")) {
        return;
    }
    let heap = Program::build("tests/programs/shmem/heap.c");
    let script = "mount -t tmpfs -o size=64m shm /dev/shm && mount -t tmpfs -o ro home /mnt && \
        HOME=/mnt TMPDIR=/mnt setpriv --bounding-set=-all --inh-caps=-all \"$@\" && ls -A /dev/shm";
    let spaces = ["--mount", "--pid", "--fork", "--mount-proc", "--net", "--ipc"];
    let container = [&["unshare"], &spaces[..], &["sh", "-c", script, "sh"]].concat();
    assert_eq!(through(&container, heap.on(2).arg("growth")).run().succeeds().stdout, "");
}

#[test]
fn a_job_needs_no_ptrace_no_userfaultfd_and_no_placement_calls() {
    let (forbid, random) = (program("forbid", &[]), random_program("-O1"));
    let forbid = [forbid.path().display().to_string()];
    let _alone = alone();
    for route in each_transport() {
        let mut job = through(&[&forbid[0]], random.on(3).args(ONE_ROUND));
        job.envs(route).run().succeeds();
    }
}

#[test]
fn a_job_runs_on_a_third_of_a_cpu() {
    let limits = [("cpu.cfs_quota_us", "33000"), ("cpu.max", "33000 100000")];
    let Some(quota) = Cgroup::new("cpu", limits) else { return };
    let random = random_program("-O2");
    let _alone = alone();
    quota.around(random.on(4).args(["1", "2"])).run().succeeds();
    assert!(!quota.read("cpu.stat").contains("nr_throttled 0\n"), "the quota had no effect");
}

/// `transports/src/shm/handover.rs` tests the socket that a job listens on during init.
#[test]
fn another_user_can_open_nothing_that_holds_a_jobs_memory() {
    if !(have_root() && have("setpriv") && have("pgrep")) {
        return;
    }
    let hang = Program::build("tests/programs/launch.c");
    // The PE's shell says who can open each way to the PE's memory, and lists any shared file.
    let script = format!(
        r#""$0" hang | {{ read started
            pe=$(pgrep -P $$ -x program)
            paths="/proc/$pe/mem $(find /proc/$pe/fd /proc/$pe/map_files -lname '/memfd:*')"
            try='for path; do (: <$path) 2>/dev/null && echo $0; done; true'
            sh -c "$try" owner $paths; {} sh -c "$try" stranger $paths
            awk '$2 ~ /s$/ && $6 !~ /^.memfd:/ {{ print "named", $6 }}' /proc/$pe/maps
            kill $pe; }}"#,
        AS_NOBODY.join(" ")
    );
    let mut job = hang.under(&["sh", "-c", &script], 1);
    let outcome = job.env_remove("FARSIDE_PES_PER_NODE").run();
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert!(lines.len() > 2 && lines.iter().all(|&line| line == "owner"), "{outcome}");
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
    let collectives =
        Program::build_with(&mut tool("oshcc"), "tests/programs/shmem/collectives.c", &flags);
    let _alone = alone();
    for route in transports() {
        collectives.on(64).envs(route).env("FARSIDE_PES_PER_NODE", "4").run_within(300).succeeds();
    }
}
