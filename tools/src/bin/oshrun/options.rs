//! The command line.
//!
//! Launchers take long options with one dash or two, and stop at the program's name. So the
//! arguments are first rewritten in the form that `clap` expects.

use crate::hosts::{self, Host};
use crate::remote::Launcher;
use clap::builder::{PossibleValuesParser, ValueParser};
use clap::{Arg, ArgAction, Command};
use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub struct Options {
    pub command: Vec<OsString>,
    pub size: Option<NonZeroUsize>,
    pub per_node: Option<NonZeroUsize>,
    pub hosts: Vec<Host>,
    pub launcher: Option<Launcher>,
    pub variables: Vec<(OsString, OsString)>,
    pub folder: Option<PathBuf>,
    pub bind: bool,
    pub report_bindings: bool,
    pub tag_output: bool,
}

pub enum Parsed {
    Options(Options),
    /// The help or the version.
    Text(String),
}

fn grammar(name: &str) -> Command {
    let flag = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let option = |name, value| {
        Arg::new(name).long(name).value_name(value).num_args(1).allow_hyphen_values(true)
    };
    let count = |name| option(name, "N").value_parser(hosts::positive);
    let path = |name, value| option(name, value).value_parser(ValueParser::path_buf());
    let text = ValueParser::os_string;
    let any_case = |arg: Arg, values: &[&'static str]| {
        arg.value_parser(PossibleValuesParser::new(values.iter().copied())).ignore_case(true)
    };
    Command::new("Farside")
        .bin_name(name)
        .version(farside_tools::VERSION)
        .about("Runs a program as a job of several PEs.")
        .override_usage(format!("{name} [OPTIONS] PROGRAM [ARGUMENTS]"))
        .after_help("Long options also work with one dash, as in -np 4.")
        .args_override_self(true)
        .args([
            count("np")
                .short('n')
                .short_alias('c')
                .help("Start N PEs [default: one per CPU, or per slot of the hosts]"),
            Arg::new("export")
                .short('x')
                .value_name("VAR[=VALUE]")
                .num_args(1)
                .value_parser(text())
                .action(ArgAction::Append)
                .help("Set a variable in the PEs, which get the whole environment anyway"),
            option("env", "VAR")
                .alias("genv")
                .num_args(2)
                .value_parser(text())
                .action(ArgAction::Append)
                .hide(!name.starts_with("mpi"))
                .value_names(["VAR", "VALUE"])
                .help("Set a variable in the PEs"),
            path("wdir", "DIR").alias("wd").help("Run in DIR"),
            any_case(option("bind-to", "HOW"), &["core", "none"])
                .help("Share the cores evenly among the PEs, or not [default: core]"),
            flag("report-bindings").help("List each PE's CPUs"),
            flag("tag-output")
                .alias("prepend-rank")
                .short_alias('l')
                .help("Start each line of output with its PE's number"),
            option("hosts", "A,B:N")
                .alias("host")
                .short_alias('H')
                .action(ArgAction::Append)
                .help("Run on these hosts"),
            path("hostfile", "FILE")
                .alias("machinefile")
                .short_alias('f')
                .action(ArgAction::Append)
                .help("Run on the hosts in FILE, whose lines are HOST, HOST:N or HOST slots=N"),
            count("ppn").alias("npernode").short_alias('N').help("Put N PEs on each host"),
            any_case(option("launcher", "NAME"), &Launcher::ALL.map(Launcher::name))
                .help("Hand the job to this launcher"),
            flag("oversubscribe").help("Accepted, and always allowed"),
            flag("allow-run-as-root").help("Accepted, and always allowed"),
            Arg::new("command").num_args(1..).value_parser(text()).hide(true),
        ])
}

/// Gives long options two dashes, and puts `--` before the program.
fn normalize(grammar: &Command, arguments: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let mut normal = vec![OsString::new()];
    let mut arguments = arguments.into_iter().peekable();
    while let Some(word) = arguments.next_if(|word| word.as_bytes().starts_with(b"-")) {
        if word == "--" {
            break;
        }
        let text = word.to_string_lossy();
        let bare = text.trim_start_matches('-');
        let name = bare.split('=').next().unwrap_or_default();
        let long = grammar.get_arguments().find(|arg| {
            arg.get_long()
                .into_iter()
                .chain(arg.get_all_aliases().unwrap_or_default())
                .any(|long| long == name)
        });
        // Only a number may be joined to a letter. Else `-nolocal` would be `-n olocal`.
        let letter = name.trim_end_matches(|c: char| c.is_ascii_digit()).parse::<char>().ok();
        let short = grammar.get_arguments().find(|arg| {
            let mut shorts =
                arg.get_short().into_iter().chain(arg.get_all_short_aliases().unwrap_or_default());
            shorts.any(|short| Some(short) == letter)
        });
        let (arg, dashes, joined) = match (long, short) {
            (Some(arg), _) => (arg, "--", bare != name),
            (None, Some(arg)) => (arg, "-", bare.len() > 1),
            (None, None) => {
                return Err(format!("unknown option {text:?}: --help lists the options"));
            }
        };
        let rest = OsStr::from_bytes(&word.as_bytes()[text.len() - bare.len()..]);
        normal.push([dashes.as_ref(), rest].into_iter().collect());
        let values = arg.get_num_args().map_or(0, |range| range.min_values());
        normal.extend(arguments.by_ref().take(if joined { 0 } else { values }));
    }
    normal.extend(arguments.peek().map(|_| "--".into()));
    normal.extend(arguments);
    Ok(normal)
}

pub fn parse(name: &str, arguments: Vec<OsString>) -> Result<Parsed, String> {
    let mut grammar = grammar(name);
    grammar.build();
    let arguments = normalize(&grammar, arguments)?;
    let mut matches = match grammar.try_get_matches_from(arguments) {
        Ok(matches) => matches,
        Err(error) if !error.use_stderr() => return Ok(Parsed::Text(error.to_string())),
        Err(error) => {
            let text = error.to_string();
            let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            return Err(cause.lines().map(str::trim).collect::<Vec<_>>().join(" "));
        }
    };
    let mut words =
        |id| matches.remove_many::<OsString>(id).into_iter().flatten().collect::<Vec<_>>();
    let command = words("command");
    if command.is_empty() {
        return Err(format!("no program to run: try {name} -n 4 ./program, or --help"));
    }

    let mut variables = Vec::new();
    for export in words("export") {
        let mut parts = export.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        variables.extend(parts.next().map(OsString::from).zip(parts.next().map(OsString::from)));
    }
    variables.extend(words("env").chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())));
    if let Some((bad, _)) =
        variables.iter().find(|(name, _)| name.is_empty() || name.as_bytes().contains(&b'='))
    {
        return Err(format!("{bad:?} is not the name of a variable"));
    }

    let mut hosts = Vec::new();
    for list in matches.get_many::<String>("hosts").into_iter().flatten() {
        hosts.extend(hosts::parse_list(list).map_err(|error| format!("--hosts: {error}"))?);
    }
    for file in matches.get_many::<PathBuf>("hostfile").into_iter().flatten() {
        hosts.extend(
            hosts::read_file(file).map_err(|error| format!("host file {file:?}: {error}"))?,
        );
    }

    let is = |id, value: &str| {
        matches.get_one::<String>(id).is_some_and(|given| given.eq_ignore_ascii_case(value))
    };
    Ok(Parsed::Options(Options {
        command,
        size: matches.get_one("np").copied(),
        per_node: matches.get_one("ppn").copied(),
        hosts,
        launcher: Launcher::ALL.into_iter().find(|launcher| is("launcher", launcher.name())),
        variables,
        folder: matches.get_one("wdir").cloned(),
        bind: !is("bind-to", "none"),
        report_bindings: matches.get_flag("report-bindings"),
        tag_output: matches.get_flag("tag-output"),
    }))
}
