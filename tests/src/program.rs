//! Compiles C and C++ programs with the staged wrappers.

use crate::{Run, root, tool};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

/// A compiled program, deleted on drop.
pub struct Program {
    folder: tempfile::TempDir,
}

impl Program {
    /// Compiles `source`, a path from the top of the checkout, with `oshcc`.
    #[track_caller]
    pub fn build(source: &str) -> Self {
        Self::build_with(&mut tool("oshcc"), source, &[])
    }

    /// Compiles `source` with `compiler`, warnings denied, and `flags` after it.
    #[track_caller]
    pub fn build_with(compiler: &mut Command, source: &str, flags: &[&str]) -> Self {
        let program = Self { folder: tempfile::tempdir().unwrap() };
        // Some tests run their program as another user.
        std::fs::set_permissions(&program.folder, PermissionsExt::from_mode(0o755)).unwrap();
        compiler.args(["-O1", "-g", "-Wall", "-Wextra", "-Werror"]).arg(root().join(source));
        compiler.args(flags).arg("-o").arg(program.path()).run().succeeds();
        program
    }

    /// The executable.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("program")
    }

    /// The command that starts this program on `pes` PEs. Further arguments go to the program.
    pub fn on(&self, pes: usize) -> Command {
        let mut command = tool("oshrun");
        command.envs(crate::route::LOOPBACK).args(["-n", &pes.to_string()]).arg(self.path());
        command
    }
}
