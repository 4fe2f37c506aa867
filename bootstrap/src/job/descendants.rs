//! Finds and signals everything that this process started, however indirectly.
//!
//! Process groups would not do: debuggers and daemons leave theirs, and PE 0 must stay in the
//! terminal's. A process that adopts orphans keeps all its descendants below it in `/proc`.

use rustix::process::{Pid, WaitOptions, WaitStatus};
use std::collections::HashMap;
use std::ffi::c_int;
use std::time::Duration;

pub fn adopt_orphans() -> std::io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Collects the children that have ended. Returns whether any others are left.
pub fn reap(mut ended: impl FnMut(Pid, WaitStatus)) -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some((child, status))) => ended(child, status),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

pub fn signal(process: Pid, number: c_int) {
    // SAFETY: no memory is involved. It fails only if the process is gone or out of our reach.
    unsafe { libc::kill(process.as_raw_nonzero().get(), number) };
}

/// All descendants, parents before their children.
pub fn list() -> Vec<Pid> {
    let me = rustix::process::getpid();
    let number = |text: &str| Pid::from_raw(text.parse().ok()?);
    // The `/proc` of another PID namespace would name the wrong processes.
    if std::fs::read_link("/proc/self").ok().and_then(|link| number(link.to_str()?)) != Some(me) {
        return Vec::new();
    }
    let parent_and_child = |entry: std::fs::DirEntry| {
        let child = number(entry.file_name().to_str()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The line reads `PID (NAME) STATE PARENT ...`, and the name may hold anything.
        let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        Some((number(after_name.split_whitespace().nth(1)?)?, child))
    };
    let mut children = HashMap::<Pid, Vec<Pid>>::new();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for (parent, child) in entries.filter_map(parent_and_child) {
        children.entry(parent).or_default().push(child);
    }
    let mut found = children.remove(&me).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills all descendants, and gives them a second to go.
pub fn kill_all() {
    for _ in 0..100 {
        if !reap(|_, _| {}) {
            return;
        }
        list().into_iter().for_each(|process| signal(process, libc::SIGKILL));
        std::thread::sleep(Duration::from_millis(10));
    }
}
