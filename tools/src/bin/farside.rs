//! Tells about the installation and its jobs.

use clap::Command;
use farside_runtime::settings::{self, Settings};
use farside_tools::{Failure, VERSION, print, ps, report};
use std::process::ExitCode;

fn main() -> ExitCode {
    let info = Command::new("info").about("Show the version, the networks found and every setting");
    let matches = Command::new("farside")
        .version(VERSION)
        .about("Tells about a Farside installation and its jobs.")
        .subcommands([info, ps::command(), report::command()])
        .subcommand_required(true)
        .arg_required_else_help(true)
        .get_matches();
    farside_tools::main(|_| match matches.subcommand() {
        Some(("ps", _)) => ps::run(),
        Some(("report", arguments)) => report::run(arguments),
        _ => self::info(),
    })
}

fn info() -> Result<u8, Failure> {
    let settings = Settings::from_environment().map_err(|error| error.to_string())?;
    let networks = farside_runtime::net::describe(&settings);
    let networks = networks.trim_end();
    print(format!(
        "Farside {VERSION}\n\nNetworks\n{networks}\n\nSettings\n{}",
        settings::describe()
    ))
}
