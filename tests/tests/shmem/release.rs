//! What is shipped: the installed tree, the tarball, and the manual's coverage.

use farside_tests::{Program, Run, prefix, root, tool};
use std::path::Path;
use std::process::Command;

/// Runs a target of the Makefile on the tree that is already staged.
fn make(arguments: &[&str]) {
    Command::new("make")
        .arg("-C")
        .arg(root())
        .args(["--old-file=all"])
        .args(arguments)
        .run()
        .succeeds();
}

fn compiles_and_runs_its_examples(tree: &Path) {
    let bare = |name: &str| {
        let mut command = Command::new(tree.join("bin").join(name));
        command.env_clear().env("PATH", "/usr/bin:/bin");
        command
    };
    for (compiler, launcher, example) in
        [("oshcc", "oshrun", "histogram.c"), ("mpicc", "mpiexec", "work_queue.c")]
    {
        let example = tree.join("share/doc/farside/examples").join(example);
        let program = Program::build_with(&mut bare(compiler), example.to_str().unwrap(), &[]);
        assert!(
            bare(launcher)
                .args(["-n", "2"])
                .arg(program.path())
                .run()
                .succeeds()
                .stdout
                .contains("correct")
        );
    }
}

#[test]
fn install_honours_destdir() {
    let folder = tempfile::tempdir().unwrap();
    make(&["install", &format!("DESTDIR={}", folder.path().display()), "PREFIX=/opt/far side"]);
    compiles_and_runs_its_examples(&folder.path().join("opt/far side"));
}

#[test]
fn the_tarball_has_one_top_folder_that_works_anywhere() {
    let folder = tempfile::tempdir().unwrap();
    make(&["dist", &format!("DIST={}", folder.path().display())]);
    let only_entry = || {
        let entries: Vec<_> =
            std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        <[_; 1]>::try_from(entries).unwrap()[0].clone()
    };
    let tarball = only_entry();
    Command::new("tar").arg("-xzf").arg(&tarball).current_dir(&folder).run().succeeds();
    std::fs::remove_file(tarball).unwrap();
    compiles_and_runs_its_examples(&only_entry());
}

#[test]
fn every_command_has_help_and_a_man_page_with_all_its_options() {
    for entry in std::fs::read_dir(prefix().join("bin")).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let page = std::fs::read_to_string(prefix().join(format!("share/man/man1/{name}.1")))
            .unwrap()
            .replace("\\-", "-");
        let mut help = tool(&name).arg("--help").run().succeeds().stdout;
        if name == "farside" {
            help += &tool(&name).args(["report", "--help"]).run().succeeds().stdout;
        }
        assert!(help.contains("Usage:") && page.contains(&name), "{name}");
        for option in help.split([' ', ',', '\n', ':']).filter(|word| word.starts_with("--")) {
            assert!(page.contains(option), "{name}.1 lacks {option}");
        }
    }
}

#[test]
fn the_manual_names_every_setting_and_its_links_lead_somewhere() {
    let page = std::fs::read_to_string(root().join("docs/settings.md")).unwrap();
    let info = tool("farside").arg("info").run().succeeds().stdout;
    let settings = info
        .split([' ', '\n', '=', ','])
        .filter(|word| word.starts_with("SHMEM_") || word.starts_with("FARSIDE_"));
    assert!(
        settings.inspect(|name| assert!(page.contains(&format!("| `{name}` |")), "{name}")).count()
            > 10
    );

    let pages = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    for page in pages
        .chain([root().join("README.md")])
        .filter(|page| page.extension().is_some_and(|end| end == "md"))
    {
        for link in std::fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let target = link.split([')', '#']).next().unwrap();
            assert!(
                target.contains("://") || page.with_file_name(target).exists(),
                "{}: {target}",
                page.display()
            );
        }
    }
}
