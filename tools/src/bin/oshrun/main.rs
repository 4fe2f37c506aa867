//! Starts a job: on this node by itself, and on others through an installed launcher.

mod hosts;
mod options;
mod remote;
mod stub;

use farside_bootstrap::job::Job;
use farside_tools::Failure;
use options::{Options, Parsed};
use std::num::NonZeroUsize;
use std::process::ExitCode;

fn main() -> ExitCode {
    farside_tools::main(run)
}

fn run(name: &str) -> Result<u8, Failure> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    if arguments.first().is_some_and(|first| first == stub::OPTION) {
        return stub::run(&arguments[1..]);
    }
    let options = match options::parse(name, arguments)? {
        Parsed::Text(text) => return farside_tools::print(text),
        Parsed::Options(options) => options,
    };
    if let Some(folder) = &options.folder {
        std::env::set_current_dir(folder)
            .map_err(|error| format!("cannot work in {folder:?}: {error}"))?;
    }

    if options.hosts.is_empty() {
        if options.launcher.is_some() || remote::slurm_places_jobs() {
            return Err(remote::hand_over(&options, &[]));
        }
        return run_here(name, size_here(&options)?, options);
    }
    let placement = hosts::place(&options.hosts, options.size, options.per_node)?;
    if options.launcher.is_some() || !placement.iter().all(hosts::Host::is_here) {
        return Err(remote::hand_over(&options, &placement));
    }
    let size = placement.iter().map(|host| host.slots).sum();
    run_here(name, NonZeroUsize::new(size).expect("a placement has PEs"), options)
}

/// The number of PEs when no hosts are named.
fn size_here(options: &Options) -> Result<NonZeroUsize, Failure> {
    match (options.size, options.per_node) {
        (Some(size), Some(most)) if size > most => Err(format!(
            "{size} PEs at {most} per node need more than this node: name others with --hosts"
        )
        .into()),
        (Some(size), _) | (None, Some(size)) => Ok(size),
        (None, None) => Ok(std::thread::available_parallelism()?),
    }
}

fn run_here(name: &str, size: NonZeroUsize, options: Options) -> Result<u8, Failure> {
    let Options { command, variables, bind, report_bindings, tag_output, .. } = options;
    let job = Job::new(command, size);
    Ok(Job { variables, bind, report_bindings, tag_output, own_process: true, name, ..job }
        .run()?)
}
