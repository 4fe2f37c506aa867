//! The compiler wrappers.

use crate::{assert_lines, greetings, script};
use farside_tests::{Program, Run, have, prefix, root, tool};

/// What `wrapper` prints, with the staged tree called `P`.
fn shown(wrapper: &str, arguments: &str) -> String {
    let mut command = tool(wrapper);
    command.env("OSHMEM_CXX", "ccache g++").env("MPICH_CC", "gcc").env_remove("OSHMEM_CC");
    let outcome = command.args(arguments.split(' ')).run().succeeds();
    outcome.stdout.trim_end().replace(prefix().canonicalize().unwrap().to_str().unwrap(), "P")
}

#[test]
fn flags_follow_what_the_compiler_is_asked() {
    let link = "-pthread -LP/lib -Wl,-rpath,P/lib -lshmem -lm";
    assert_eq!(shown("oshcc", "-show"), format!("cc -IP/include {link}"));
    assert_eq!(shown("oshcc", "a.c --showme -o -c"), format!("cc a.c -o -c -IP/include {link}"));
    assert_eq!(shown("oshcc", "--showme:link"), link);
    assert_eq!(shown("oshcc", "-showme:compile"), "-IP/include -pthread");
    for arguments in ["-c a.c", "-E -", "-S a.c", "-MM a.c", "a.h -o a.gch"] {
        let expected = format!("cc {arguments} -IP/include -pthread");
        assert_eq!(shown("oshcc", &format!("-show {arguments}")), expected);
    }
    for name in ["oshc++", "oshCC", "oshcxx"] {
        assert_eq!(shown(name, "--showme:command"), "ccache g++");
    }
    assert_eq!(shown("mpicc", "-compile_info"), "gcc -IP/include -pthread");
    assert!(shown("mpicc", "-link-info -cc=icx").starts_with("icx -I"));
    assert!(shown("mpicc", "-show-link-info").ends_with("-lmpi -lm"));
    assert!(shown("oshcc", "--help").contains("OSHMEM_CC"));
}

#[test]
fn clang_has_nothing_to_warn_about() {
    if !have("clang") {
        return;
    }
    let text = r#"export OSHMEM_CC='clang -Werror'
        echo '#include <shmem.h>
        #include <math.h>
        int main(int n, char **v) { shmem_init(); shmem_finalize(); return cbrt(n) != 1; }' >a.c
        echo '-c a.c' >arguments
        oshcc --version && oshcc -E a.c && oshcc -S a.c && oshcc @arguments && oshcc a.o && ./a.out"#;
    assert_eq!(script(text, None).succeeds().stderr, "");
    assert_eq!(script("oshcc -v", None).succeeds().stdout, "");
}

#[test]
fn a_static_program_runs() {
    let program = Program::build_with(&mut tool("oshcc"), "tests/programs/launch.c", &["-static"]);
    let outcome = program.on(2).args(["exit", "3"]).run().exits(3);
    assert_lines(&outcome, &(greetings(2) + "last words"));
}

#[test]
fn the_tree_works_from_any_place_and_through_links() {
    let (stage, source) = (prefix(), root().join("tests/programs/launch.c"));
    let text = format!(
        r#"set -e; tree="$PWD/it's, \$a \"tree\""
        cp -R {stage:?} "$tree"; ln -s "$tree/bin/oshcc" oshcc
        eval "$(./oshcc -show {source:?} -o program)"
        [[ $(ldd program) == *"$tree/lib/libshmem"* ]]
        "$tree/bin/oshrun" -n 2 ./program hello"#
    );
    assert_lines(&script(&text, None).succeeds(), &greetings(2));
}

#[test]
fn a_bad_setup_is_explained() {
    script("OSHMEM_CC=no-such-cc oshcc a.c", None)
        .exits(127)
        .fails_with(&["no-such-cc", "OSHMEM_CC"]);
    script("OSHMEM_CC=oshcc oshcc a.c", None).fails_with(&["OSHMEM_CC", "this wrapper"]);
    script("mkdir bin; cp \"$(which oshcc)\" bin; bin/oshcc a.c", None)
        .fails_with(&["shmem.h", "make install"]);
    script("oshcc --showme:everything", None).fails_with(&["everything"]);
}
