//! The headers, and the ways to find the library.

use crate::source;
use farside_tests::{Program, Run, have, prefix, root, tool};
use std::path::PathBuf;
use std::process::Command;

#[test]
fn the_headers_compile_without_warnings_in_every_dialect() {
    for (compiler, wrapper, variable, dialects) in [
        ("gcc", "oshcc", "OSHMEM_CC", &["-std=c99", "-std=c11"][..]),
        ("clang", "oshcc", "OSHMEM_CC", &["-std=c99", "-std=c11"]),
        ("g++", "oshc++", "OSHMEM_CXX", &["-std=c++17"]),
        ("clang++", "oshc++", "OSHMEM_CXX", &["-std=c++17"]),
    ] {
        for dialect in dialects.iter().filter(|_| have(compiler)) {
            let language = if dialect.contains("++") { "c++" } else { "c" };
            let mut command = tool(wrapper);
            command.env(variable, compiler).args([
                dialect,
                "-pedantic",
                "-Wshadow",
                "-Wundef",
                "-x",
                language,
            ]);
            Program::build_with(&mut command, &source("headers"), &[]).on(2).run().succeeds();
        }
    }
}

#[test]
fn deprecation_warnings_can_be_turned_on() {
    let compile = |name| {
        let flags = ["-fsyntax-only", "-Werror", "-DFARSIDE_WARN_DEPRECATED"];
        tool("oshcc").args(flags).arg(root().join(name)).run()
    };
    assert!(compile(source("headers")).exits(1).stderr.contains("is deprecated"));
    compile("examples/stencil.c".into()).succeeds();
}

/// A copy of the installation in a folder of its own.
fn moved() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("elsewhere");
    Command::new("cp").arg("-a").arg(prefix()).arg(&copy).run().succeeds();
    (folder, copy)
}

#[test]
fn a_moved_installation_builds_programs_that_use_it() {
    let (_folder, copy) = moved();
    let hello =
        Program::build_with(&mut Command::new(copy.join("bin/oshcc")), &source("hello"), &[]);
    let libraries = Command::new("ldd").arg(hello.path()).run().succeeds().stdout;
    assert_eq!(libraries.matches(copy.to_str().unwrap()).count(), 2, "{libraries}");
    let mut job = Command::new(copy.join("bin/oshrun"));
    assert_eq!(
        job.args(["-np", "2"])
            .arg(hello.path())
            .env_remove("LD_LIBRARY_PATH")
            .run()
            .succeeds()
            .stdout
            .lines()
            .count(),
        2
    );
}

#[test]
fn pkg_config_finds_the_library() {
    if !have("pkg-config") {
        return;
    }
    let (_folder, copy) = moved();
    for (query, link) in [(&["shmem"][..], &[][..]), (&["--static", "farside"], &["-static"])] {
        let mut pkg_config = Command::new("pkg-config");
        pkg_config
            .env("PKG_CONFIG_PATH", copy.join("lib/pkgconfig"))
            .args(["--cflags", "--libs"])
            .args(query);
        let flags = pkg_config.run().succeeds().stdout;
        let flags: Vec<_> = flags.split_whitespace().chain(link.iter().copied()).collect();
        Program::build_with(&mut Command::new("cc"), &source("hello"), &flags)
            .on(2)
            .run()
            .succeeds();
    }
}

#[test]
fn cmake_finds_the_library() {
    if !have("cmake") {
        return;
    }
    let (folder, copy) = moved();
    let build = folder.path().join("build");
    let mut configure = Command::new("cmake");
    configure.arg("-S").arg(root().join("tests/programs/shmem")).arg("-B").arg(&build);
    configure.arg(format!("-DCMAKE_PREFIX_PATH={}", copy.display())).run().succeeds();
    Command::new("cmake").arg("--build").arg(&build).run().succeeds();
    for name in ["shared", "static"] {
        assert_eq!(
            tool("oshrun")
                .args(["-n", "2"])
                .arg(build.join(name))
                .run()
                .succeeds()
                .stdout
                .lines()
                .count(),
            2
        );
    }
}
