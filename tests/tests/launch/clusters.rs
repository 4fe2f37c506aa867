//! Jobs under other launchers, on two hosts made of namespaces.

use crate::{FAREWELLS, exit_handlers, greetings, program, sorted, staged_first};
use farside_tests::{Run, have, have_root, root};
use std::process::{Command, Stdio};

/// A command line, its exit status unless any failure will do, and its lines of output.
type Case = (String, Option<i32>, String);

/// Runs all `cases` on one cluster, which `setup` in `tests/` makes.
fn check(setup: &str, cases: &[Case]) {
    let (program, handlers, folder) = (program(), exit_handlers(), tempfile::tempdir().unwrap());
    let mut text = String::from(
        "export HYDRA_LAUNCHER_EXEC=$RSH OMPI_MCA_plm_rsh_agent=$RSH PRTE_MCA_plm_ssh_agent=$RSH\n",
    );
    for (index, (line, _, _)) in cases.iter().enumerate() {
        text += &format!("timeout 30 {line} >{index}.out 2>{index}.err; echo $?\n");
    }
    let mut command = Command::new("unshare");
    // With a PID namespace, no daemon outlives the test.
    command.args(["--pid", "--kill-child", "--mount-proc"]).arg(root().join("tests").join(setup));
    command.args(["bash", "-c", &text]).current_dir(&folder).stdin(Stdio::null());
    command
        .env("PROGRAM", program.path())
        .env("HANDLERS", handlers.path())
        .env("TMPDIR", folder.path());
    let outcome = staged_first(&mut command).run_within(300).succeeds();

    let statuses: Vec<i32> = outcome.stdout.lines().map(|line| line.parse().unwrap()).collect();
    for (index, (line, expected, output)) in cases.iter().enumerate() {
        let read =
            |kind| std::fs::read_to_string(folder.path().join(format!("{index}.{kind}"))).unwrap();
        let (status, stdout) = (statuses[index], read("out"));
        let context = format!("{line}\nstatus {status}\n{stdout}{}", read("err"));
        assert!(
            expected.map_or(![0, 124].contains(&status), |expected| status == expected),
            "{context}"
        );
        // After a failure, launchers add text of their own.
        let found = output.lines().all(|line| stdout.contains(line));
        assert!(if status == 0 { sorted(&stdout) == sorted(output) } else { found }, "{context}");
    }
}

/// What must hold under any `launcher` that starts three PEs. `keeps_status` says whether it
/// exits with the status that a PE asks for.
fn endings(launcher: &str, keeps_status: bool) -> Vec<Case> {
    let status = |status| keeps_status.then_some(status);
    let case =
        |arguments, status, output| (format!("{launcher} $PROGRAM {arguments}"), status, output);
    vec![
        case("children", Some(0), greetings(3) + &greetings(1).repeat(6)),
        case("global-exit 42", status(42), "PE 2 of 3\nlast words".into()),
        (format!("{launcher} $HANDLERS finalize 42"), status(42), FAREWELLS.into()),
        case("exit 7", status(7), "PE 2 of 3\nlast words".into()),
        case("mistake", None, String::new()),
    ]
}

/// What must hold when `oshrun`, with `options` and after `before`, hands over.
fn handover(before: &str, options: &str) -> Case {
    let pe = r#"echo $(hostname) "$A,$B" "$@" ${PMI_RANK-$PMIX_RANK}"#;
    let line = format!("env B=kept {before} oshrun {options} -x 'A=a b' sh -c '{pe}' - : ''");
    let places = ["host1", "host1", "host2"].iter().enumerate();
    (line, Some(0), places.map(|(pe, host)| format!("{host} a b,kept :  {pe}\n")).collect())
}

#[test]
fn hydra() {
    if have_root() && have("ip") && have("mpiexec.hydra") {
        let mut cases = endings("oshrun --hosts $HOSTS -n 3", true);
        cases.push(handover("", "--hosts host1:2,host2"));
        cases.push(("mpiexec.hydra -n 2 $PROGRAM hello".into(), Some(0), greetings(2)));
        check("two-hosts", &cases);
    }
}

#[test]
fn open_mpi() {
    if have_root() && have("ip") && have("orterun") {
        let mut cases = endings("oshrun --launcher openmpi --hosts $HOSTS -n 3", true);
        cases.push(handover("", "--launcher openmpi --hosts host1:2,host2"));
        check("two-hosts", &cases);
    }
}

#[test]
fn slurm() {
    if have_root() && have("ip") && have("slurmctld") && have("slurmd") && have("srun") {
        let mut cases = endings("srun -N 2 -n 3 --mpi=pmi2", false);
        cases.extend(endings("srun -N 2 -n 3 --mpi=pmix", false));
        let allocated = "salloc -Q -N 2 -n 4";
        cases.extend([
            handover(allocated, "--hosts host1:2,host2"),
            (format!("{allocated} oshrun -n 5 $PROGRAM hello"), Some(0), greetings(5)),
            (format!("{allocated} oshrun -ppn 1 hostname"), Some(0), "host1\nhost2".into()),
            (
                "srun -n 2 --mpi=pmix oshrun -n 2 $PROGRAM hello".into(),
                Some(0),
                greetings(2).repeat(2),
            ),
            ("srun -n 2 --mpi=none $PROGRAM hello".into(), Some(1), String::new()),
        ]);
        check("two-hosts-slurm", &cases);
    }
}
