//! A PE, the launcher or its supervisor is killed at a random moment.

use crate::{alone, every_route, program, setting};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

/// The live processes that work in `folder`: the launcher, its supervisor and the PEs.
fn running(folder: &Path) -> Vec<Pid> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let ours = processes.filter(|process| {
        std::fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == folder)
    });
    ours.filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?)).collect()
}

fn kill(pid: Pid) -> bool {
    pidfd_open(pid, PidfdFlags::empty())
        .and_then(|process| pidfd_send_signal(process, Signal::KILL))
        .is_ok()
}

#[test]
fn a_job_ends_within_two_seconds_of_any_kill_and_leaves_nothing_behind() {
    let busy = program("busy", &[]);
    let _alone = alone();
    for route in every_route() {
        for turn in 0..setting("ABUSE_KILLS", 3) {
            let mut hasher = DefaultHasher::new();
            (setting("ABUSE_SEED", 1), &route, turn).hash(&mut hasher);
            let random = hasher.finish() as usize;
            // From inside the first init to a few finalizes later.
            let delay = Duration::from_micros((random % (2000 << ((random >> 20) % 9))) as u64);

            let scratch = tempfile::tempdir().unwrap();
            let folder = scratch.path().canonicalize().unwrap();
            let mut job = busy.on(3);
            job.envs(route.clone())
                .env("TMPDIR", scratch.path())
                .current_dir(&scratch)
                .stderr(Stdio::null());
            let mut launcher = job.spawn().unwrap();
            std::thread::sleep(delay);
            let victim = running(&folder).get((random >> 32) % 5).copied();
            assert!(launcher.try_wait().unwrap().is_none(), "it ended by itself on {route:?}");
            assert!(kill(victim.unwrap_or(Pid::from_child(&launcher))));

            let killed = Instant::now();
            while launcher.try_wait().unwrap().is_none() || !running(&folder).is_empty() {
                if killed.elapsed() > Duration::from_secs(2) {
                    running(&folder).into_iter().for_each(|pid| _ = kill(pid));
                    launcher.kill().and_then(|()| launcher.wait()).unwrap();
                    panic!("still running after killing {victim:?} at {delay:?} on {route:?}");
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            assert!(!launcher.wait().unwrap().success());
            assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 0);
        }
    }
}
