//! `oshrun`'s command line.

use crate::{assert_lines, oshrun, script};
use farside_tests::{Run, tool};

#[test]
fn counts_come_in_every_usual_form() {
    let forms = [
        "-n 3",
        "-np 3",
        "--np 3",
        "--np=3",
        "-n3",
        "--n 3",
        "-c 3",
        "-ppn 3",
        "-n 1 -n 3 --",
        "--oversubscribe -allow-run-as-root -n 3",
        "--host localhost:2,LOCALHOST",
        "-H 127.0.0.1 -n 3",
    ];
    for form in forms {
        let outcome = oshrun(&[]).args(form.split(' ')).args(["echo", "hi"]).run().succeeds();
        assert_eq!(outcome.stdout, "hi\n".repeat(3), "{outcome}");
    }
    let file = r"printf '# mine\r\n localhost slots=2\r\nlocalhost:1' >hosts; oshrun --hostfile hosts echo";
    assert_eq!(script(file, None).succeeds().stdout, "\n\n\n");
}

#[test]
fn arguments_and_environment_pass_untouched() {
    let text = r#"words=(-n 2 --help -- '' ' a  b ' : '$HOME' $'\xff')
        cmp <(printf '<%s>' "${words[@]}") <(oshrun -n 1 printf '<%s>' "${words[@]}") &&
        export ODD=$'a\n\xff' && own='^(_=|_FARSIDE_|PMI_|SHLVL=)' &&
        cmp <(env -0 | grep -zvE "$own" | sort -z) <(oshrun -n 1 env -0 | grep -zvE "$own" | sort -z) &&
        oshrun -n 2 sh -c 'echo inherited >&7' 7>&1"#;
    assert_eq!(script(text, None).succeeds().stdout, "inherited\ninherited\n");
}

#[test]
fn variables_and_folder_can_be_set() {
    let mut command = tool("mpiexec");
    command
        .env("KEPT", "kept")
        .env("A", "old")
        .args(["-n", "1", "-x", "A=b=c d", "-x", "KEPT", "-x", "UNSET"]);
    command.args(["-env", "B", "-1", "-genv", "C", "", "-wdir", "/usr"]);
    let outcome =
        command.args(["sh", "-c", "echo $A,$KEPT,${UNSET-unset},$B,${C-unset},$(pwd)"]).run();
    assert_eq!(outcome.succeeds().stdout, "b=c d,kept,unset,-1,,/usr\n");
}

#[test]
fn a_program_in_the_current_folder_needs_no_path() {
    assert_eq!(script("cp /bin/echo mine; oshrun -n 1 mine hi", None).succeeds().stdout, "hi\n");
}

#[test]
fn bindings_are_as_reported() {
    let show = "echo PE $PMI_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f2)";
    let run = |options: &str| {
        let mut command = oshrun(&["--report-bindings"]);
        let outcome = command.args(options.split(' ')).args(["sh", "-c", show]).run().succeeds();
        let summary = |line: &str| {
            let words: Vec<_> = line.split(' ').collect();
            format!("PE {} {}\n", words[2], words[words.len() - 1])
        };
        assert_lines(&outcome, &outcome.stderr.lines().map(summary).collect::<String>());
        let cpus = |line: &str| line.rsplit(' ').next().unwrap().to_owned();
        outcome.stderr.lines().map(cpus).collect::<Vec<_>>()
    };
    let all =
        script(&format!("PMI_RANK=0; {show}"), None).stdout["PE 0 ".len()..].trim().to_owned();
    assert_eq!(run("-n 1"), [&*all]);
    assert_eq!(run("-n 2 --bind-to NONE"), [&*all, &*all]);
    let halves = run("-n 2");
    assert_eq!(halves[0] == halves[1], all.parse::<usize>().is_ok(), "{halves:?} of {all}");
}

#[test]
fn help_succeeds_and_mistakes_take_one_line() {
    for (option, expected) in
        [("--help", "--tag-output"), ("-h", "Usage: oshrun"), ("--version", "Farside")]
    {
        assert!(oshrun(&[option]).run().succeeds().stdout.contains(expected));
    }
    let mistakes = [
        ("-n 2", "no program"),
        ("-n 0 true", "'0'"),
        ("-n -1 true", "'-1'"),
        ("-np four true", "'four'"),
        ("-n", "value is required"),
        ("-nolocal true", "\"-nolocal\""),
        ("--bind-to moon true", "core, none"),
        ("-x =1 true", "variable"),
        ("-n 3 -ppn 2 true", "--hosts"),
        ("--hosts a;b true", "a;b"),
        ("--hostfile /no/such true", "/no/such"),
        ("-wdir /no/such true", "/no/such"),
    ];
    for (words, cause) in mistakes {
        oshrun(&[]).args(words.split(' ')).run().exits(2).fails_with(&["oshrun: ", cause]);
    }
    oshrun(&["--hosts", "a,b", "true"])
        .env("PATH", "/nonexistent")
        .run()
        .fails_with(&["install", "mpich"]);
}
