//! Standard input, output and error.

use crate::{assert_lines, oshrun, script};
use farside_tests::{Run, have};

#[test]
fn lines_stay_whole_on_a_slow_pipe() {
    let pe = "for out in 1 2 1; do head -c 300000 /dev/zero | tr \\\\0 $PMI_RANK >&$out; echo >&$out; done";
    let outcome = script(&format!("oshrun -n 4 sh -c '{pe}' 2>&1 | (sleep 0.3; cat)"), None);
    let line = |pe: usize| (pe.to_string().repeat(300_000) + "\n").repeat(3);
    let expected: String = (0..4).map(line).collect();
    assert!(outcome.status == 0 && crate::sorted(&outcome.stdout) == crate::sorted(&expected));
}

#[test]
fn bytes_pass_unchanged() {
    let text = "head -c 3000000 /dev/urandom >data; for n in 1 3; do oshrun -n $n cat <data | cmp - data || exit; done";
    script(text, None).succeeds();
}

#[test]
fn unfinished_lines_arrive_apart_and_tagged() {
    let pe = "printf 'a\\nb'; echo c >&2";
    let outcome = oshrun(&["-n", "2", "--tag-output", "sh", "-c", pe]).run().succeeds();
    assert_lines(&outcome, "[0] a\n[0] b\n[1] a\n[1] b");
    assert_eq!(crate::sorted(&outcome.stderr), ["[0] c", "[1] c"]);
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let outcome = script("oshrun -n 3 yes | head -1", None).exits(141);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("y\n", ""));
    script("oshrun -n 2 echo lost >&- <&-", None).succeeds();
}

#[test]
fn a_full_disk_is_reported() {
    script("oshrun -n 2 echo text >/dev/full", None).exits(1).fails_with(&["No space left"]);
}

#[test]
fn a_stuck_reader_delays_neither_a_failure_nor_an_interrupt() {
    let text = "mkfifo stuck errors; exec 3<>stuck
        oshrun -n 2 sh -c '[ $PMI_RANK = 0 ] && exec yes; sleep 0.2; exit 3' >stuck 2>errors &
        head -1 errors >&2; kill $!; wait $!";
    script(text, None).exits(3).fails_with(&["PE 1 exited with status 3"]);
}

#[test]
fn pe_0_prompts_and_reads_at_a_terminal() {
    if !have("script") {
        return;
    }
    // Each key is typed only once the terminal has shown what it answers.
    let text = r#"
        echo '[ -t 0 ] && printf "name? " && read name && echo "hello $name"; exec sleep 100' >pe
        shown() { until grep -qs "$1" screen; do sleep 0.02; done; }
        { shown 'name? '; echo world; shown 'hello world'; printf '\3'; shown SIGINT; } |
            script -qefc 'exec env --default-signal=INT oshrun -n 2 sh pe' screen"#;
    let outcome = script(text, None).exits(130);
    assert_eq!(outcome.stdout.matches("name? ").count(), 1, "{outcome}");
}
