//! Every environment variable that Farside reads.

use crate::{Result, ensure};
use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;

/// Which network library carries traffic between nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    /// The one with the better fabric.
    #[default]
    Auto,
    /// UCX.
    Ucx,
    /// libfabric.
    Ofi,
}

/// What performs the atomics of a job that spans nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Atomics {
    /// The target node's CPU.
    #[default]
    Cpu,
    /// The transport.
    Nic,
}

/// The settings of this PE. [`TABLE`] says what each means.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Settings {
    pub symmetric_size: usize,
    pub version: bool,
    pub info: bool,
    pub debug: bool,
    pub transport: Transport,
    pub atomics: Atomics,
    pub pes_per_node: Option<usize>,
    pub timeout: Option<usize>,
    pub log: Option<tracing_subscriber::filter::Targets>,
    pub check: bool,
    pub stats: bool,
    pub trace: Option<std::path::PathBuf>,
}

/// One environment variable.
pub struct Setting {
    /// Its name. One that starts with `SHMEM_` also goes by `SMA_`.
    pub name: &'static str,
    /// The values that it takes.
    pub values: &'static str,
    /// What it does.
    pub meaning: &'static str,
    /// Stores a trimmed value, or returns `None` if it is malformed.
    apply: fn(&mut Settings, &str) -> Option<()>,
}

/// All settings.
pub const TABLE: &[Setting] = &[
    Setting {
        name: "SHMEM_SYMMETRIC_SIZE",
        values: "a size such as 512M or 1.5G (suffixes K, M, G, T)",
        meaning: "The least that each PE's symmetric heap must hold. The heap grows without it.",
        apply: |s, text| parse_size(text).map(|size| s.symmetric_size = size),
    },
    Setting {
        name: "SHMEM_VERSION",
        values: "any value",
        meaning: "Print the library's version at start-up.",
        apply: |s, _| turn_on(&mut s.version),
    },
    Setting {
        name: "SHMEM_INFO",
        values: "any value",
        meaning: "Print this list at start-up.",
        apply: |s, _| turn_on(&mut s.info),
    },
    Setting {
        name: "SHMEM_DEBUG",
        values: "any value",
        meaning: "Print debugging messages, as FARSIDE_LOG=debug does.",
        apply: |s, _| turn_on(&mut s.debug),
    },
    Setting {
        name: "FARSIDE_TRANSPORT",
        values: "auto, ucx or ofi",
        meaning: "The network library between nodes. The default, auto, takes the better fabric.",
        apply: |s, text| {
            let all = [("auto", Transport::Auto), ("ucx", Transport::Ucx), ("ofi", Transport::Ofi)];
            choose(text, &all).map(|choice| s.transport = choice)
        },
    },
    Setting {
        name: "FARSIDE_ATOMICS",
        values: "cpu or nic",
        meaning: "What performs atomics in a job that spans nodes. The default is cpu.",
        apply: |s, text| {
            choose(text, &[("cpu", Atomics::Cpu), ("nic", Atomics::Nic)])
                .map(|choice| s.atomics = choice)
        },
    },
    Setting {
        name: "FARSIDE_PES_PER_NODE",
        values: "a whole number from 1 up",
        meaning: "Treat each so many PEs of a machine as a node, to try the network on one machine.",
        apply: |s, text| {
            text.parse().ok().filter(|&pes| pes > 0).map(|pes| s.pes_per_node = Some(pes))
        },
    },
    Setting {
        name: "FARSIDE_TIMEOUT",
        values: "whole seconds, or 0 for no limit",
        meaning: "How long a PE on another node may leave an operation unanswered. The default is 60.",
        apply: |s, text| text.parse().ok().map(|seconds| s.timeout = Some(seconds)),
    },
    Setting {
        name: "FARSIDE_LOG",
        values: "a level such as debug, or a list such as farside_runtime=debug,farside_transports=trace",
        meaning: "Log to standard error, by level and layer.",
        apply: |s, text| crate::log::parse_filter(text).map(|filter| s.log = Some(filter)),
    },
    Setting {
        name: "FARSIDE_CHECK",
        values: "1 or 0",
        meaning: "Find overruns, freed blocks, misused locks, deadlocks and leaks, and name their lines.",
        apply: |s, text| parse_switch(text).map(|on| s.check = on),
    },
    Setting {
        name: "FARSIDE_STATS",
        values: "1 or 0",
        meaning: "Print a table of the job's counters at its end.",
        apply: |s, text| parse_switch(text).map(|on| s.stats = on),
    },
    Setting {
        name: "FARSIDE_TRACE",
        values: "a folder",
        meaning: "Record each PE's calls there, for Perfetto and `farside report`.",
        apply: |s, text| (!text.is_empty()).then(|| s.trace = Some(text.into())),
    },
];

/// Values that the program has given in place of the environment's.
static OVERRIDES: Mutex<BTreeMap<&str, String>> = Mutex::new(BTreeMap::new());

impl Setting {
    /// The name under which it is set, and its value.
    pub fn find(&self) -> Option<(String, String)> {
        if let Some(value) = OVERRIDES.lock().unwrap().get(self.name) {
            return (!value.is_empty()).then(|| (self.name.to_owned(), value.clone()));
        }
        let old_name = self.name.strip_prefix("SHMEM_").map(|rest| format!("SMA_{rest}"));
        [self.name.to_owned()].into_iter().chain(old_name).find_map(|name| {
            std::env::var_os(&name).map(|value| (name, value.to_string_lossy().into_owned()))
        })
    }

    /// Makes the next init use `value` whatever the environment says. An empty one unsets it.
    pub fn set(&self, value: &str) -> Result {
        self.store(&mut Settings::default(), self.name, value)?;
        OVERRIDES.lock().unwrap().insert(self.name, value.to_owned());
        Ok(())
    }

    fn store(&self, settings: &mut Settings, name: &str, value: &str) -> Result {
        // Scripts blank a variable to unset it.
        let text = value.trim();
        let accepted = (self.apply)(settings, text).is_some() || text.is_empty();
        ensure!(accepted, Setting, "{name}={value:?} is not valid: use {}", self.values);
        Ok(())
    }
}

impl Settings {
    /// Reads the environment.
    pub fn from_environment() -> Result<Self> {
        let mut settings = Self::default();
        for setting in TABLE {
            if let Some((name, value)) = setting.find() {
                setting.store(&mut settings, &name, &value)?;
            }
        }
        Ok(settings)
    }
}

/// Every setting with its value and meaning, for people.
pub fn describe() -> String {
    TABLE.iter().fold(String::new(), |mut text, setting| {
        let state =
            setting.find().map_or(format!("{} (not set)", setting.name), |(name, value)| {
                format!("{name}={value:?}")
            });
        let _ = writeln!(text, "{state}\n    {}\n    Takes {}.", setting.meaning, setting.values);
        text
    })
}

fn turn_on(flag: &mut bool) -> Option<()> {
    *flag = true;
    Some(())
}

fn parse_switch(text: &str) -> Option<bool> {
    let is = |words: [&str; 4], on| choose(text, &words.map(|word| (word, on)));
    is(["1", "on", "yes", "true"], true).or(is(["0", "off", "no", "false"], false))
}

fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, choice)| choice)
}

/// The standard's format: a number, then an optional multiplier, after which all is ignored.
fn parse_size(text: &str) -> Option<usize> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && !".+eE".contains(c));
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let shift = match suffix.trim_start().chars().next().map(|c| c.to_ascii_lowercase()) {
        None | Some('b') => 0,
        Some(letter) => 10 * ("kmgt".find(letter)? + 1),
    };
    Some((number.parse::<f64>().ok()? * (1_u64 << shift) as f64).ceil() as usize)
}

/// A byte count as messages show it: exact, and rounded to a unit.
pub struct Bytes(pub usize);

impl std::fmt::Display for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0)?;
        let power = self.0.checked_ilog2().unwrap_or(0) as usize / 10;
        let Some(unit) = power.checked_sub(1).map(|index| b"KMGTPE"[index] as char) else {
            return Ok(());
        };
        write!(f, " ({:.1} {unit}iB)", self.0 as f64 / (1_u64 << (10 * power)) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn any_text_is_taken_or_refused_in_one_line_that_names_the_variable(
            value in prop_oneof![any::<String>(), "(farside|debug|[-+0-9.eEkKtT=,:{}\\[\\] \n\u{e9}]){0,12}"]
        ) {
            for setting in TABLE {
                if let Err(refusal) = setting.store(&mut Settings::default(), setting.name, &value) {
                    let refusal = refusal.to_string();
                    prop_assert!(refusal.starts_with(setting.name) && !refusal.contains('\n'), "{refusal}");
                }
            }
        }
    }

    #[test]
    fn sizes_follow_the_standard_and_common_habits() {
        let good = [
            ("20m", 20 << 20),
            ("3.1M", 3_250_586),
            ("20kk", 20 << 10),
            (".5m", 1 << 19),
            ("2 GiB", 2 << 30),
            ("1t", 1 << 40),
            ("4096B", 4096),
            ("1e6", 1_000_000),
            ("0", 0),
            ("1e30", usize::MAX),
        ];
        for (text, size) in good {
            assert_eq!(parse_size(text), Some(size), "{text}");
        }
        for text in ["-1", "M", "lots", "12x", "1,5G", "1.2.3", "inf", "0x100", "1é"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }
}
