//! Build systems find Farside, and its header agrees with MPICH's.

use farside_tests::{Program, Run, have, prefix, root, tool};
use std::collections::HashSet;
use std::fs;
use std::process::Command;

const PROGRAM: &str = "tests/programs/mpi/collectives.c";

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

#[test]
fn constants_layouts_and_prototypes_are_those_of_mpich() {
    if !have("mpicc.mpich") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("abi.c");
    fs::write(&source, "#include <mpi.h>\n").unwrap();
    let theirs =
        Command::new("mpicc.mpich").args(["-E", "-dD"]).arg(&source).run().succeeds().stdout;
    let known: HashSet<_> = words(&theirs).collect();
    let ours = fs::read_to_string(prefix().join("include/mpi.h")).unwrap();

    // That MPICH is older, and was built without 16-byte integers.
    let differs = |name: &str| {
        ["MPI_INCLUDED", "MPI_SUBVERSION", "MPI_INTEGER16"].contains(&name)
            || name.ends_with("DUP_FN")
    };
    let defined = ours.lines().filter_map(|line| words(line.strip_prefix("#define ")?).next());
    let listed = ours.lines().filter(|line| line.starts_with("    MPI_T_CB_")).flat_map(words);
    let names = defined
        .chain(listed)
        .filter(|name| name.starts_with("MPI_") && known.contains(name) && !differs(name));
    let types = [
        "MPI_Status",
        "MPI_F08_status",
        "MPI_Aint",
        "MPI_Count",
        "MPI_Offset",
        "MPI_Comm",
        "MPI_File",
    ];
    let fields = ["count_lo", "count_hi_and_cancelled", "MPI_SOURCE", "MPI_TAG", "MPI_ERROR"];
    let values: Vec<_> = (names.map(String::from))
        .chain(types.map(|name| format!("sizeof({name})")))
        .chain(fields.map(|field| format!("offsetof(MPI_Status, {field})")))
        .map(|value| format!("printf(\"%s %ld\\n\", \"{value}\", (long){value});\n"))
        .collect();
    assert!(values.len() > 300);
    // A second declaration that differs is an error.
    let lack_const = ["_Type_hindexed(", "_Type_struct(", "_Address(", "_Pready_list("];
    let prototypes = ours.lines().filter(|line| {
        line.starts_with("int MPI_") && !lack_const.iter().any(|name| line.contains(name))
    });
    let text = format!(
        "#include <mpi.h>\n#include <stddef.h>\n#include <stdio.h>\n{}\nint main(void) {{\n{}}}\n",
        prototypes.collect::<Vec<_>>().join("\n"),
        values.concat()
    );
    fs::write(&source, text).unwrap();
    let [ours, theirs] = [tool("mpicc"), Command::new("mpicc.mpich")].map(|mut compiler| {
        let program = Program::build_with(&mut compiler, source.to_str().unwrap(), &["-w"]);
        Command::new(program.path()).run().succeeds().stdout
    });
    let unequal: Vec<_> =
        ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!((unequal, ours.lines().count()), (vec![], values.len()));
}

#[test]
fn a_binary_built_for_mpich_runs_unchanged() {
    if have("mpicc.mpich") {
        let program = Program::build_with(
            &mut Command::new("mpicc.mpich"),
            PROGRAM,
            &["-Wno-stringop-overflow"],
        );
        let mut job = program.on(3);
        let log = job
            .env("LD_LIBRARY_PATH", prefix().join("lib"))
            .env("FARSIDE_LOG", "debug")
            .run()
            .succeeds()
            .stderr;
        assert!(log.contains("made a ring"), "{log}");
    }
}

#[test]
fn cmake_and_autoconf_find_the_library() {
    if !have("cmake") || !have("autoconf") || !have("c++") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let source = root().join(PROGRAM);
    let cmake = format!(
        "cmake_minimum_required(VERSION 3.16)\nproject(user C CXX)\nfind_package(MPI 4.1 REQUIRED)\n\
         add_executable(user \"{}\")\ntarget_link_libraries(user MPI::MPI_C)\n",
        source.display()
    );
    fs::write(folder.path().join("CMakeLists.txt"), cmake).unwrap();
    let autoconf = "AC_INIT([user], [1])\nAC_PROG_CC([mpicc])\nAC_CHECK_HEADER([mpi.h], [], [exit 1])\n\
                    AC_CHECK_FUNC([MPI_Allreduce_c], [], [exit 1])\nAC_CHECK_DECL([FARSIDE_MPI], [], [exit 1], [#include <mpi.h>])\n";
    fs::write(folder.path().join("configure.ac"), autoconf).unwrap();
    let script = "PATH=$MPI_HOME/bin:$PATH && autoconf && ./configure && cmake -B made && cmake --build made && mpiexec -n 2 made/user";
    let mut shell = Command::new("sh");
    let done =
        shell.args(["-c", script]).env("MPI_HOME", prefix()).current_dir(&folder).run().succeeds();
    assert!(done.stdout.contains(&*prefix().join("lib").to_string_lossy()), "{done}");
}
