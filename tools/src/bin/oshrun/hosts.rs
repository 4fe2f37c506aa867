//! Host lists and host files, and the placing of PEs on their hosts.

use std::collections::HashMap;
use std::io::Read;
use std::num::NonZeroUsize;
use std::path::Path;

/// The most PEs in a job or on a host: a PE's number is a C `int`.
const MAX_PES: usize = i32::MAX as usize;
const MAX_FILE: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: String,
    /// How many PEs it takes, or after [`place`] how many it gets.
    pub slots: usize,
}

impl Host {
    pub fn is_here(&self) -> bool {
        let full = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let short = full.split('.').next().unwrap_or_default();
        ["localhost", "127.0.0.1", &full, short]
            .iter()
            .any(|name| name.eq_ignore_ascii_case(&self.name))
    }
}

/// Reads a number of PEs.
pub fn positive(text: &str) -> Result<NonZeroUsize, String> {
    let count = text.trim().parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_PES);
    count.ok_or_else(|| format!("expected a number from 1 to {MAX_PES}"))
}

/// Reads `a,b:2`.
pub fn parse_list(list: &str) -> Result<Vec<Host>, String> {
    let items = list.split(',').filter(|item| !item.trim().is_empty());
    not_empty(items.map(parse_host).collect::<Result<_, _>>()?)
}

pub fn read_file(path: &Path) -> Result<Vec<Host>, String> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map(|file| file.take(MAX_FILE as u64 + 1));
    file.and_then(|mut file| file.read_to_end(&mut bytes)).map_err(|error| error.to_string())?;
    if bytes.len() > MAX_FILE {
        return Err(format!("it is larger than {} MiB", MAX_FILE >> 20));
    }
    if bytes.contains(&0) {
        return Err("it is not plain text: save it as UTF-8".into());
    }
    parse_file(&String::from_utf8_lossy(&bytes))
}

fn parse_file(text: &str) -> Result<Vec<Host>, String> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let mut hosts = Vec::new();
    for (number, line) in (1..).zip(lines) {
        let line = line.split('#').next().unwrap_or_default();
        if !line.trim().is_empty() {
            hosts.push(parse_host(line).map_err(|error| format!("line {number}: {error}"))?);
        }
    }
    not_empty(hosts)
}

fn not_empty(hosts: Vec<Host>) -> Result<Vec<Host>, String> {
    if hosts.is_empty() { Err("it names no host".into()) } else { Ok(hosts) }
}

fn parse_host(text: &str) -> Result<Host, String> {
    let shown = format!("{:.80}", text.trim());
    let spaced = text.replace(':', " : ").replace('=', " = ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let is = |word: &str, key| word.replace('-', "_").eq_ignore_ascii_case(key);
    let (name, slots) = match words[..] {
        [name] => (name, "1"),
        [name, ":", slots] => (name, slots),
        [name, key, "=", slots] if is(key, "slots") || is(key, "max_slots") => (name, slots),
        // Open MPI's cap on oversubscription.
        [name, key, "=", slots, cap, "=", _] if is(key, "slots") && is(cap, "max_slots") => {
            (name, slots)
        }
        _ => return Err(format!("{shown:?} is not HOST, HOST:N or HOST slots=N")),
    };
    // The name ends up on the command line of ssh.
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-@".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(plain) {
        return Err(format!("{shown:?} does not start with a host name or an IPv4 address"));
    }
    let slots = positive(slots).map_err(|error| format!("{shown:?}: {error}"))?;
    Ok(Host { name: name.into(), slots: slots.get() })
}

/// The hosts that get PEs, in order, each once and with its number of consecutive PEs.
///
/// The slots of a repeated host add up, and `per_node` replaces them. PEs fill the slots in order.
/// If there are more PEs than slots, they are spread in proportion.
pub fn place(
    hosts: &[Host],
    size: Option<NonZeroUsize>,
    per_node: Option<NonZeroUsize>,
) -> Result<Vec<Host>, String> {
    let (mut merged, mut positions) = (Vec::<Host>::new(), HashMap::new());
    for host in hosts {
        let position = *positions.entry(host.name.to_ascii_lowercase()).or_insert(merged.len());
        if position == merged.len() {
            merged.push(Host { slots: 0, ..host.clone() });
        }
        merged[position].slots = per_node.map_or(merged[position].slots + host.slots, Into::into);
    }
    let total: usize = merged.iter().map(|host| host.slots).sum();
    let size = size.map_or(total, Into::into);
    if size > MAX_PES {
        return Err(format!("the hosts have {total} slots, and a job has at most {MAX_PES} PEs"));
    }
    if let Some(per_node) = per_node.filter(|_| size > total) {
        let (needed, given) = (size.div_ceil(per_node.get()), merged.len());
        return Err(format!("{size} PEs at {per_node} per node need {needed} hosts, not {given}"));
    }
    let first_pe =
        |slot: usize| if size <= total { slot.min(size) } else { (slot * size).div_ceil(total) };
    let mut slot = 0;
    for host in &mut merged {
        let start = first_pe(slot);
        slot += host.slots;
        host.slots = first_pe(slot) - start;
    }
    merged.retain(|host| host.slots > 0);
    Ok(merged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn placed(list: &str, size: usize, per_node: usize) -> Result<String, String> {
        let hosts =
            place(&parse_list(list)?, NonZeroUsize::new(size), NonZeroUsize::new(per_node))?;
        Ok(hosts.iter().map(|host| format!("{}:{} ", host.name, host.slots)).collect())
    }

    #[test]
    fn pes_fill_slots_and_then_spread() {
        assert_eq!(placed("a,b", 0, 0).unwrap(), "a:1 b:1 ");
        assert_eq!(placed("a,b", 5, 0).unwrap(), "a:3 b:2 ");
        assert_eq!(placed("a:4,b:4,c:4", 6, 0).unwrap(), "a:4 b:2 ");
        assert_eq!(placed("a:1,b:3", 8, 0).unwrap(), "a:2 b:6 ");
        assert_eq!(placed("a, b, A,", 0, 0).unwrap(), "a:2 b:1 ");
        assert_eq!(placed("a:9,b,a", 0, 2).unwrap(), "a:2 b:2 ");
        assert_eq!(placed("a,b", 5, 2).unwrap_err(), "5 PEs at 2 per node need 3 hosts, not 2");
    }

    #[test]
    fn a_bad_line_is_named() {
        for line in
            ["a b", "a:0", "a:x", "a slots=-1", "a cpus=2", "-oProxyCommand", "a;b", "a,b", "a:2:3"]
        {
            let error = parse_file(&format!("good\r\n\r\n{line}\r\n")).unwrap_err();
            assert!(error.starts_with("line 3: ") && error.contains(line), "{error}");
        }
        assert_eq!(parse_file("# nothing\n").unwrap_err(), "it names no host");
        assert_eq!(read_file("/dev/zero".as_ref()).unwrap_err(), "it is larger than 16 MiB");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_spelling_reads_back(
            start in "\u{feff}?",
            lines in prop::collection::vec((
                "[ \t]{0,2}", "[a-zA-Z0-9][a-z0-9.-]{0,9}", " ?: ?|[ \t]{1,2}(slots|SLOTS) ?= ?",
                1..999usize, " {0,2}(#[ -~é]{0,9})?(\n|\r\n|\r){1,2}",
            ), 1..6),
        ) {
            let text: String = lines.iter().map(|(a, name, b, slots, c)| format!("{a}{name}{b}{slots}{c}")).collect();
            let hosts: Vec<_> = lines.into_iter().map(|(_, name, _, slots, _)| Host { name, slots }).collect();
            prop_assert_eq!(parse_file(&(start + &text)), Ok(hosts));
        }

        #[test]
        fn any_text_gives_plain_names_or_one_line(text in "(slots|[a:=# \n\r1,;$-]|\\PC){0,12}") {
            match parse_file(&text) {
                Ok(hosts) => prop_assert!(hosts.iter().all(|host| {
                    host.slots > 0 && !host.name.starts_with('-') && !host.name.contains([' ', ',', ':', ';', '$'])
                }), "unsafe host"),
                Err(error) => prop_assert_eq!(error.lines().count(), 1),
            }
        }

        #[test]
        fn every_pe_is_placed(slots in prop::collection::vec(1..=MAX_PES, 1..6), shift in 0..31u32, size in 1..=MAX_PES) {
            let host = |(index, slots): (usize, usize)| Host { name: format!("h{index}"), slots: (slots >> shift).max(1) };
            let hosts: Vec<_> = slots.into_iter().enumerate().map(host).collect();
            let placement = place(&hosts, NonZeroUsize::new(size), None).unwrap();
            prop_assert_eq!(placement.iter().map(|host| host.slots).sum::<usize>(), size);
        }
    }
}
