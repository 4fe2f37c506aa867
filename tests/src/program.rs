//! Compiles C and C++ programs with the staged wrappers.

use crate::{Run, root, tool};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

/// Has the C compiler, with `flags`, read `preamble` and confirm each of `claims`.
#[track_caller]
pub fn assert_in_c(flags: &[&str], preamble: &str, claims: impl IntoIterator<Item = String>) {
    let assertion = |claim| format!("_Static_assert({claim}, {claim:?});\n");
    let assertions: String = claims.into_iter().map(assertion).collect();
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    std::fs::write(&file, format!("#include <stddef.h>\n{preamble}\n{assertions}")).unwrap();
    Command::new("cc").arg("-fsyntax-only").args(flags).arg(file.path()).run().succeeds();
}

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
        self.under(&[], pes)
    }

    /// As [`on`](Self::on), with each PE behind `wrapper`.
    pub fn under(&self, wrapper: &[&str], pes: usize) -> Command {
        let mut command = tool("oshrun");
        command.envs(crate::route::LOOPBACK).args(["-n", &pes.to_string()]);
        command.args(wrapper).arg(self.path());
        command
    }
}
