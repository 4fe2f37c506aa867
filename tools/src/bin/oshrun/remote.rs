//! Hands a job that needs other nodes to Slurm, Hydra or Open MPI's launcher.

use crate::hosts::Host;
use crate::options::Options;
use crate::stub;
use farside_tools::{Failure, execute};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, PartialEq)]
pub enum Launcher {
    Slurm,
    Hydra,
    OpenMpi,
}

impl Launcher {
    /// In order of preference.
    pub const ALL: [Self; 3] = [Self::Slurm, Self::Hydra, Self::OpenMpi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
            Self::Hydra => "hydra",
            Self::OpenMpi => "openmpi",
        }
    }

    /// Its commands. `mpirun` and `mpiexec` could be anybody's.
    fn commands(self) -> &'static [&'static str] {
        match self {
            Self::Slurm => &["srun"],
            Self::Hydra => &["mpiexec.hydra"],
            Self::OpenMpi => &["prterun", "orterun"],
        }
    }

    fn advice(self) -> String {
        let source = match self {
            Self::Slurm => "Slurm's client",
            Self::Hydra => "the package mpich",
            Self::OpenMpi => "the package openmpi-bin",
        };
        format!("{} (from {source})", self.commands().join(" or "))
    }
}

fn in_allocation() -> bool {
    std::env::var_os("SLURM_JOB_ID").is_some()
}

fn slurm_number(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

/// Whether a job that names no hosts belongs on the nodes of a Slurm allocation. It does not if
/// this is the only node, or if `srun` has started several of us.
pub fn slurm_places_jobs() -> bool {
    let on_a_node = std::env::var_os("SLURMD_NODENAME").is_some();
    let only_node = on_a_node && slurm_number("SLURM_JOB_NUM_NODES") == Some(1);
    in_allocation() && !only_node && slurm_number("SLURM_STEP_NUM_TASKS").unwrap_or(1) == 1
}

fn on_path(name: impl AsRef<Path>) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(&name)).find(|file| file.is_file())
}

/// Becomes the launcher, or says why not. With no `placement`, the launcher places the PEs.
pub fn hand_over(options: &Options, placement: &[Host]) -> Failure {
    let wanted = |launcher: &Launcher| match options.launcher {
        Some(chosen) => *launcher == chosen,
        None => *launcher != Launcher::Slurm || in_allocation(),
    };
    let candidates: Vec<_> = Launcher::ALL.into_iter().filter(wanted).collect();
    let installed =
        |&launcher: &Launcher| Some((launcher, launcher.commands().iter().find_map(on_path)?));
    let Some((launcher, path)) = candidates.iter().find_map(installed) else {
        let advice: Vec<_> = candidates.into_iter().map(Launcher::advice).collect();
        let advice = advice.join(", or ");
        return format!("other nodes need a launcher, and none is on PATH: install {advice}")
            .into();
    };

    let mut command = Command::new(path);
    command.envs(options.variables.iter().cloned());
    let placed = placement.iter().map(|host| host.slots).reduce(|a, b| a + b);
    let size = placed.or(options.size.map(Into::into));
    command.args(size.iter().flat_map(|size| ["-n".into(), size.to_string()]));
    let mut program = options.command.clone();
    if on_path(&program[0]).is_none() && Path::new(&program[0]).exists() {
        program[0] = Path::new(".").join(&program[0]).into();
    }
    match launcher {
        Launcher::Slurm => slurm(&mut command, options, placement, size),
        Launcher::Hydra => hydra(&mut command, options, placement),
        Launcher::OpenMpi => open_mpi(&mut command, options, placement),
    }
    // Slurm does its own binding. All three take `:` for the start of another program.
    let binds = launcher != Launcher::Slurm && (options.bind || options.report_bindings);
    if binds || program.iter().any(|word| word == ":") {
        program = match stub::wrap(options, &program) {
            Ok(program) => program,
            Err(error) => return error.into(),
        };
    }
    execute(command.args(program), "")
}

fn slurm(command: &mut Command, options: &Options, placement: &[Host], size: Option<usize>) {
    // PMI-2's plug-in also serves PMI-1, and is in every build of Slurm.
    command.args(["--mpi=pmi2", "--kill-on-bad-exit=1", "--export=ALL", "--input=0"]);
    // Else we would wait for the step that we run in, such as an interactive shell.
    command.args(std::env::var_os("SLURM_STEP_ID").map(|_| "--overlap"));
    command.args(options.tag_output.then_some("--label"));

    let per_node = options.per_node.map(usize::from);
    let mut nodes = slurm_number("SLURM_JOB_NUM_NODES");
    if !placement.is_empty() {
        let tasks =
            placement.iter().flat_map(|host| std::iter::repeat_n(&host.name[..], host.slots));
        command.arg("--distribution=arbitrary");
        command.arg(format!("--nodelist={}", tasks.collect::<Vec<_>>().join(",")));
        nodes = Some(placement.len());
    } else if let Some(per_node) = per_node {
        command.arg(format!("--ntasks-per-node={per_node}"));
        nodes = size.map(|size| size.div_ceil(per_node)).or(nodes);
        // The allocation's own count of tasks would win.
        command
            .args(nodes.filter(|_| size.is_none()).map(|nodes| format!("-n{}", nodes * per_node)));
    }
    let nodes = nodes.map(|nodes| nodes.min(size.unwrap_or(nodes)));
    command.args(nodes.map(|nodes| format!("--nodes={nodes}")));

    // The variable reads like `16(x3),8`.
    let cpus = std::env::var("SLURM_JOB_CPUS_PER_NODE").unwrap_or_default();
    let cpus = cpus.split(',').filter_map(|run| {
        let (cpus, repeats) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        Some(std::iter::repeat_n(cpus.parse::<usize>().ok()?, repeats.parse().ok()?))
    });
    let cpus: Vec<_> = cpus.flatten().collect();
    let busiest = placement.iter().map(|host| host.slots).max().or(per_node);
    let crowded = !cpus.is_empty()
        && (size > Some(cpus.iter().sum()) || busiest > cpus.iter().copied().max());
    command.args(crowded.then_some("--overcommit"));
    let binding = [(options.report_bindings, "verbose"), (!options.bind || crowded, "none")];
    let binding: Vec<_> = binding.into_iter().filter_map(|(on, word)| on.then_some(word)).collect();
    command.args((!binding.is_empty()).then(|| format!("--cpu-bind={}", binding.join(","))));
}

fn hydra(command: &mut Command, options: &Options, placement: &[Host]) {
    command.args(options.tag_output.then_some("-prepend-rank"));
    if !placement.is_empty() {
        command.args(["-hosts", &host_list(placement)]);
    } else if let Some(per_node) = options.per_node {
        command.args(["-ppn", &per_node.to_string()]);
    }
}

fn open_mpi(command: &mut Command, options: &Options, placement: &[Host]) {
    if command.get_program().as_bytes().ends_with(b"prterun") {
        // Without it, a process is not told its place on its node.
        command.args(["--personality", "ompi"]);
    }
    command.args(["--allow-run-as-root", "--bind-to", "none"]);
    command.args(options.tag_output.then_some("--tag-output"));
    let mapping = match options.per_node.filter(|_| placement.is_empty()) {
        Some(per_node) => format!("ppr:{per_node}:node"),
        None => "slot".into(),
    };
    command.args(["--map-by", &format!("{mapping}:OVERSUBSCRIBE")]);
    if !placement.is_empty() {
        command.args(["--host", &host_list(placement)]);
    }
    // It passes on only the variables that are named, and sets those of its own afresh.
    let own = ["OMPI_", "PMIX_", "PRTE_", "HOSTNAME"];
    let passes = |name: &OsString| {
        let name = name.as_bytes();
        name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !own.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
    };
    let names = std::env::vars_os().chain(options.variables.iter().cloned()).map(|(name, _)| name);
    for name in names.filter(passes).collect::<std::collections::BTreeSet<_>>() {
        command.args([OsStr::new("-x"), &name]);
    }
}

fn host_list(placement: &[Host]) -> String {
    let hosts = placement.iter().map(|host| format!("{}:{}", host.name, host.slots));
    hosts.collect::<Vec<_>>().join(",")
}
