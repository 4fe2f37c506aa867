//! What is shipped: the installed tree, the tarball, and the manual's coverage.

use farside_tests::{Program, Run, prefix, root, tool};
use std::path::Path;
use std::process::Command;

/// Runs a target of the Makefile on the tree that is already staged, as `sudo` would: without Rust.
fn make(arguments: &[&str]) {
    let mut make = Command::new("sh");
    make.args(["-c", "umask 077 && exec make --old-file=build/staged CARGO=false \"$@\"", "sh"]);
    make.args(arguments).current_dir(root()).run().succeeds();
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
    let top = folder.path().join("opt");
    compiles_and_runs_its_examples(&top.join("far side"));
    let closed = Command::new("find").arg(top).args(["!", "-perm", "-o=r"]).run();
    assert_eq!(closed.succeeds().stdout, "");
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
fn the_first_programs_of_the_manual_print_what_it_says() {
    let page = std::fs::read_to_string(root().join("docs/starting.md")).unwrap();
    let blocks = |kind| page.split(kind).skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let examples: Vec<_> = blocks("```c\n").zip(blocks("```text\n")).collect();
    assert_eq!(examples.len(), 2);
    for ((source, expected), compiler) in examples.into_iter().zip(["oshcc", "mpicc"]) {
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&file, source).unwrap();
        let program = Program::build_with(&mut tool(compiler), file.path().to_str().unwrap(), &[]);
        let output = program.on(3).run().succeeds().stdout;
        let mut lines: Vec<_> = output.lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, expected.lines().collect::<Vec<_>>());
    }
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
