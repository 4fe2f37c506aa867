//! The symmetric heap and global variables.

use crate::{program, source};
use farside_tests::{Cgroup, Program, Run, after, have, have_root, prefix};
use std::path::Path;
use std::process::Command;

#[test]
fn the_heap_reuses_grows_and_gives_back() {
    let heap = program("heap", &[]);
    for (test, pes) in [("reuse", 3), ("growth", 2)] {
        assert_eq!(heap.on(pes).arg(test).run().succeeds().stderr, "");
    }
}

#[test]
fn a_million_blocks_take_time_in_proportion_to_their_number() {
    program("heap", &[]).on(1).arg("small_blocks").run().succeeds();
}

#[test]
fn an_impossible_request_gives_null_everywhere_and_one_line_each_time() {
    let stderr = program("heap", &[]).on(3).arg("impossible").run().succeeds().stderr;
    let lines: Vec<_> = stderr.lines().collect();
    assert!(lines.len() == 3 && lines.iter().all(|line| line.contains("limit is")), "{stderr}");
    assert!(lines[0].contains("shmem_malloc: cannot allocate 1125899906842624 bytes"), "{stderr}");
}

#[test]
fn the_symmetric_size_is_a_minimum_or_init_says_why_not() {
    let heap = program("heap", &[]);
    let sized = |name: &str, value: &str, bytes: usize| {
        heap.on(2).env(name, value).arg(bytes.to_string()).run()
    };
    sized("SHMEM_SYMMETRIC_SIZE", " 300 mb\r", 300 << 20).succeeds();
    sized("SHMEM_SYMMETRIC_SIZE", "1k", 50 << 20).succeeds();
    sized("SHMEM_SYMMETRIC_SIZE", "", 1).succeeds();
    sized("SHMEM_SYMMETRIC_SIZE", "900T", 1).fails_with(&[
        "shmem_init",
        "SHMEM_SYMMETRIC_SIZE",
        "900.0 TiB",
        "memory",
    ]);
    sized("SMA_SYMMETRIC_SIZE", "lots", 1).fails_with(&[
        "shmem_init",
        "PE ",
        "SMA_SYMMETRIC_SIZE=\"lots\"",
    ]);
    heap.on(2)
        .env("SHMEM_SYMMETRIC_SIZE", "1M")
        .env("SMA_SYMMETRIC_SIZE", "lots")
        .arg("1")
        .run()
        .succeeds();
}

#[test]
fn the_heap_fits_under_limits_on_address_space_and_file_size() {
    let heap = program("heap", &[]);
    for limit in ["ulimit -v 2000000", "ulimit -f 400000"] {
        after(limit, heap.on(2).arg("50000000")).run().succeeds();
        after(limit, heap.on(2).arg("1"))
            .env("SHMEM_SYMMETRIC_SIZE", "2G")
            .run()
            .fails_with(&["ulimit"]);
    }
}

#[test]
fn a_cgroup_bounds_the_heap_before_it_kills_the_job() {
    let limits = [("memory.limit_in_bytes", "256M"), ("memory.max", "256M")];
    let Some(group) = Cgroup::new("memory", limits) else { return };
    let heap = program("heap", &[]);
    let outcome = group.around(heap.on(2).arg("exhaust")).run().succeeds();
    let mebibytes: usize = outcome.stdout.trim().parse().unwrap();
    assert!((100..128).contains(&mebibytes), "{mebibytes} MiB for each of 2 PEs");
}

#[test]
fn heap_pages_ask_to_be_huge_and_near() {
    let report = program("heap", &[]).on(1).arg("pages").run().succeeds().stdout;
    let flags = report.lines().find(|line| line.starts_with("VmFlags")).unwrap();
    assert_eq!(
        flags.contains(" hg"),
        Path::new("/sys/kernel/mm/transparent_hugepage").exists(),
        "{report}"
    );
    assert_eq!(report.contains(" prefer"), Path::new("/proc/self/numa_maps").exists(), "{report}");
}

#[test]
fn globals_are_symmetric_however_the_program_is_linked() {
    let archive = prefix().join("lib/libshmem.a");
    let mut ways = vec![
        vec!["-fPIE", "-pie"],
        vec!["-fno-PIE", "-no-pie"],
        vec!["-Wl,-z,norelro"],
        vec!["-fcommon", "-Wl,-z,now"],
        vec![archive.to_str().unwrap(), "-Wl,--as-needed"],
        vec!["-static"],
        vec!["-static-pie"],
    ];
    if cfg!(target_arch = "x86_64") {
        ways.push(vec!["-mcmodel=medium"]);
    }
    for flags in ways {
        let globals = program("globals", &flags);
        let mut job = globals.on(3);
        if flags[0].starts_with("-static") {
            job.env("FARSIDE_PES_PER_NODE", "1").run().fails_with(&["network library", "-static"]);
            job.env_remove("FARSIDE_PES_PER_NODE");
        }
        job.run().succeeds();
    }
}

#[test]
fn globals_that_cannot_be_adopted_are_reached_by_messages() {
    let library = Program::build_with(
        &mut Command::new("cc"),
        &source("early_thread"),
        &["-shared", "-fPIC", "-pthread"],
    );
    // The library that is named last is initialized first.
    let flags =
        ["-Wl,--no-as-needed", "-lshmem", library.path().to_str().unwrap()].map(str::to_owned);
    let flags = flags.each_ref().map(String::as_str);
    program("globals", &flags).on(3).arg("by messages").run().succeeds();
    program("threads", &flags).on(3).run().succeeds();

    let loader = Program::build_with(&mut Command::new("cc"), &source("loader"), &["-ldl"]);
    loader.on(3).arg(prefix().join("lib/libshmem.so")).run().succeeds();
}

#[test]
fn hello_world_is_small_and_runs_bare() {
    let hello = program("hello", &[]);
    for (mut command, pes) in [(hello.on(2), 2), (Command::new(hello.path()), 1)] {
        let peaks: Vec<usize> =
            command.run().succeeds().stdout.lines().map(|kib| kib.parse().unwrap()).collect();
        assert!(peaks.len() == pes && peaks.iter().all(|&kib| kib < 10 << 10), "{peaks:?}");
    }
}

#[test]
fn a_job_on_one_node_opens_no_network_socket_and_traces_nobody() {
    if have("strace") {
        let example = Program::build("examples/stencil.c");
        let job = example.on(2);
        let mut strace = Command::new("strace");
        strace.env_remove("FARSIDE_PES_PER_NODE");
        strace.args(["-f", "-e", "socket,ptrace,process_vm_readv,process_vm_writev,pidfd_getfd"]);
        let calls = strace.arg(job.get_program()).args(job.get_args()).run().succeeds().stderr;
        let mut calls =
            calls.lines().filter(|line| line.contains('(') && !line.contains("---")).peekable();
        assert!(calls.peek().is_some() && calls.all(|call| call.contains("socket(AF_UNIX")));
    }
}

#[test]
fn an_ordinary_user_runs_256_pes_with_1024_descriptors() {
    if have_root() && have("setpriv") {
        // The checkout may be closed to other users.
        let hello = program("hello", &["-static"]);
        let oshrun = hello.path().with_file_name("oshrun");
        std::fs::copy(prefix().join("bin/oshrun"), &oshrun).unwrap();
        let mut job = Command::new("setpriv");
        job.args(["--reuid=65534", "--regid=65534", "--clear-groups"])
            .arg(oshrun)
            .args(["-n", "256"])
            .arg(hello.path());
        assert_eq!(
            after("unset FARSIDE_PES_PER_NODE && ulimit -n 1024 && cd /", &job)
                .run()
                .succeeds()
                .stdout
                .lines()
                .count(),
            256
        );
    }
}
