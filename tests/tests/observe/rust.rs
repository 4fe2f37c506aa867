//! Rust programs are traced and checked as C programs are.

use crate::{page, report, table};
use shmem::{Atomic, Cmp, Launch, Shared};

/// The PEs run the same test again, and pass over what follows their job.
fn launch(setting: &str, value: impl Into<std::ffi::OsString>) -> Launch {
    // With one thread for tests, the harness has no timer that could end a wait.
    Launch::new(2).env("RUST_TEST_THREADS", "1").env(setting, value)
}

/// Ends a job that is stuck. Under the library's name, it does not count as one that could go on.
fn limit_time() {
    let watchdog = std::thread::Builder::new().name("farside".to_owned()).spawn(|| {
        std::thread::sleep(std::time::Duration::from_secs(60));
        panic!("the job is stuck");
    });
    watchdog.unwrap();
}

#[test]
fn the_report_agrees_with_the_traffic() {
    let folder = std::env::var_os("PMI_RANK").is_none().then(|| tempfile::tempdir().unwrap());
    let folder = folder.as_ref().map_or("".as_ref(), tempfile::TempDir::path);
    launch("FARSIDE_TRACE", folder).run(|shmem| {
        limit_time();
        let (data, words) = (shmem.alloc::<u64, Shared>(100)?, shmem.alloc::<u32, Atomic>(1)?);
        if shmem.my_pe() == 0 {
            data.on(1).put(0, &[7; 100]);
            (0..10).for_each(|index| data.on(1).write(index, 1));
            data.on(1).read(99);
            words.on(1).fetch_add(0, 1);
        }
        shmem.barrier();
        Ok(())
    });
    report(folder, &[]).succeeds();
    assert_eq!(table(&page(folder), "pairs"), [["0 → 1", "12", "884"], ["1 → 0", "1", "8"]]);
    assert!(table(&page(folder), "routines").iter().any(|row| row[..2] == ["Remote::write", "10"]));
}

#[test]
fn a_deadlock_is_reported_with_its_lines() {
    let first_line = line!();
    let job = std::panic::catch_unwind(|| {
        launch("FARSIDE_CHECK", "1").run(|shmem| {
            limit_time();
            let flag = shmem.alloc::<u32, Atomic>(1)?;
            if shmem.my_pe() == 1 {
                flag.wait_until(0, Cmp::Eq, 1);
            }
            shmem.barrier();
            Ok(())
        });
    });
    let message = *job.expect_err("the job succeeded").downcast::<String>().unwrap();
    for (wait, line) in
        [("PE 0: Team::barrier", 8), ("PE 1: Symmetric::wait_until(heap+0x0 == 1), now 0", 6)]
    {
        assert!(
            message.contains(&format!("{wait}, at {}:{}:", file!(), first_line + line)),
            "{message}"
        );
    }
}
