//! Runs a job behind a wrapper, or under a limit.

use crate::require;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The wrapper that runs a command as a user who owns nothing. It needs root and `setpriv`.
pub const AS_NOBODY: [&str; 4] = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];

/// `job`, with its settings, as the last arguments of `wrapper`.
pub fn through(wrapper: &[&str], job: &Command) -> Command {
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(job.get_program()).args(job.get_args());
    for (name, value) in job.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// `job`, run by a shell after `setup`.
pub fn after(setup: &str, job: &Command) -> Command {
    through(&["sh", "-c", &format!("{setup} && exec \"$@\""), "sh"], job)
}

/// A cgroup below this process's own, removed on drop.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes one for `controller`, and writes a limit: `limits` has the file and its text for
    /// versions 1 and 2. If that is not allowed, the test is recorded as skipped.
    pub fn new(controller: &str, limits: [(&str, &str); 2]) -> Option<Self> {
        let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = |wanted: &str| {
            membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
                controllers.split(',').any(|name| name == wanted).then_some(path)
            })
        };
        let top = Path::new("/sys/fs/cgroup");
        let (parent, (file, limit)) = match own(controller) {
            Some(path) => (top.join(controller).join(path), limits[0]),
            None => (top.join(own("").unwrap_or_default()), limits[1]),
        };
        let group = Self(parent.join(format!("farside-{controller}-{}", std::process::id())));
        let made =
            std::fs::create_dir(&group.0).and_then(|()| std::fs::write(group.0.join(file), limit));
        require(made.is_ok(), &format!("the right to make a {controller} cgroup")).then_some(group)
    }

    /// `job`, run in this cgroup.
    pub fn around(&self, job: &Command) -> Command {
        after(&format!("echo $$ >'{}'", self.0.join("cgroup.procs").display()), job)
    }

    /// The text of one of its files.
    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.0.join(file)).unwrap()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // It may never have been made.
        _ = std::fs::remove_dir(&self.0);
    }
}
